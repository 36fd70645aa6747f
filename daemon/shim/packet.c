#include "daemon/shim/packet.h"

#include "common/cleanup.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

union descriptor_room {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(EXEC_DESCRIPTORS * sizeof(int))];
};

int packet_send(int socket, struct packet packet)
{
    union descriptor_room room = {.bytes = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){&packet.kind, 1}, .msg_iovlen = 1};
    size_t size = packet.fd_count * sizeof(int);

    if (size) {
        room.header.cmsg_len = CMSG_LEN(size);
        room.header.cmsg_level = SOL_SOCKET;
        room.header.cmsg_type = SCM_RIGHTS;
        memcpy(room.bytes + CMSG_LEN(0), packet.fds, size);
        message.msg_control = &room;
        message.msg_controllen = CMSG_SPACE(size);
    }
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int packet_receive(int socket, struct packet *packet)
{
    union descriptor_room room = {.bytes = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){&packet->kind, 1},
                             .msg_iovlen = 1,
                             .msg_control = &room,
                             .msg_controllen = CMSG_LEN(sizeof packet->fds)};

    *packet = (struct packet){0};
    ssize_t got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR) ? -EAGAIN : -EPIPE;
    if (message.msg_controllen && room.header.cmsg_type == SCM_RIGHTS) {
        packet->fd_count = (room.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(packet->fds, room.bytes + CMSG_LEN(0), packet->fd_count * sizeof(int));
    }
    return 0;
}

void packet_close(struct packet *packet)
{
    while (packet->fd_count)
        close_fd(&packet->fds[--packet->fd_count]);
}

int terminal_pair(int *slave)
{
    char name[64];
    int master = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);

    if (master < 0 || unlockpt(master) < 0 || ptsname_r(master, name, sizeof name) != 0 ||
        (*slave = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0) {
        close_fd(&master);
        return -errno;
    }
    ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = 80});
    return master;
}
