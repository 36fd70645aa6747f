/* loopback_only.c - preloaded into the browser, whose probes of the network no flag turns off. */
#include <arpa/inet.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int connect(int fd, __CONST_SOCKADDR_ARG address,
                                                   socklen_t length)
{
    const struct sockaddr_in *to = address.__sockaddr_in__;

    if (to->sin_family == AF_INET && to->sin_addr.s_addr == htonl(INADDR_LOOPBACK))
        return (int)syscall(SYS_connect, fd, to, length);
    errno = ENETUNREACH;
    return -1;
}
