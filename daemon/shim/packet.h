/* packet.h - one byte, and perhaps descriptors, between an agent and a shim. Nothing blocks. */
#pragma once

#include "daemon/shim/contract.h"

#include <stddef.h>

struct packet {
    char kind; /* enum packet_kind */
    size_t fd_count;
    int fds[EXEC_DESCRIPTORS];
};

/* 0 or -errno. */
int packet_send(int socket, struct packet packet);
/* -EAGAIN if none is waiting, -EPIPE if the other side is gone. */
int packet_receive(int socket, struct packet *packet);
void packet_close(struct packet *packet);

/* A new terminal of the usual size. Gives its master side, which does not block, or -errno. */
int terminal_pair(int *slave);
