/* forker.c - make the agent's shims by fork, which costs a fraction of an exec.
 *
 * The agent sends a packet with a shim's descriptors, and reads back its pid or -errno. Each shim
 * is born the agent's child, so nothing depends on the forker afterwards. It ends when the agent
 * closes its socket.
 */
#include "daemon/shim/shim.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>

bool forker_serve(void)
{
    for (;;) {
        struct packet packet;

        poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
        int result = packet_receive(STDIN_FILENO, &packet);
        if (result == -EPIPE)
            return false;
        if (result < 0)
            continue;
        pid_t pid = (pid_t)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
        if (pid == 0) {
            setsid();
            /* The forker's own first descriptors are all open, so no source is a target. */
            for (size_t fd = 0; fd < packet.fd_count; fd++)
                dup2(packet.fds[fd], (int)fd);
            closefrom(SHIM_DESCRIPTORS);
            return true;
        }
        pid = pid < 0 ? -errno : pid;
        packet_close(&packet);
        send(STDIN_FILENO, &pid, sizeof pid, MSG_NOSIGNAL);
    }
}
