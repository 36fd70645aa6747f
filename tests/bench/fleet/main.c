/* main.c - the fleet's command line, and its nodes' joining. */
#include "tests/bench/fleet/fleet.h"

#include "common/cleanup.h"
#include "common/memory.h"
#include "common/text.h"
#include "daemon/service.h"

#include <err.h>
#include <stdio.h>
#include <zmq.h>

enum {
    JOIN_WITHIN_MS = 60000,
    /* For each link: its own, and both ends of its monitor. */
    SOCKETS_OF_NODE = 3 * AGENT_LINKS,
};

static const char usage[] =
    "Usage: fleet TOKEN NODES [PREFIX]\n"
    "\n"
    "Join NODES nodes of 8 GPUs to a pool, as PREFIX00001 and so on (default: node). They launch\n"
    "nothing: a worker runs until it is stopped, or for as long as `sleep SECONDS` would.\n"
    "Prints a line when all nodes are admitted, when a worker has been ordered for each GPU, when\n"
    "those are launched, and when the fleet is idle again.\n";

static void join(struct fleet *fleet, const struct membership *token, struct fleet_node *nodes)
{
    struct channel channel;
    struct error err;

    if (channel_connect(fleet->context, token->address, token->head_key, &token->key, &channel,
                        NULL, &err) < 0)
        errx(1, "%s", err.message);
    for (size_t i = 0; i < fleet->size; i++) {
        struct membership *membership = &nodes[i].membership;
        struct message request = {MSG_JOIN, .join = {membership->name, membership->key.public_key}};

        key_pair_make(&membership->key);
        if (channel_send(&channel, NULL, &request, &err) < 0)
            errx(1, "%s", err.message);
    }
    for (size_t i = 0; i < fleet->size; i++) {
        CLEANUP(arena_free) struct arena arena = {0};
        struct message reply;

        if (zmq_poll(&(zmq_pollitem_t){channel.socket, .events = ZMQ_POLLIN}, 1, JOIN_WITHIN_MS) <
            1)
            errx(1, "no answer from the head at %s", token->address);
        if (channel_receive(&channel, &arena, NULL, &reply, &err) < 0)
            errx(1, "%s", err.message);
        if (reply.type == MSG_ERROR)
            errx(1, "%s", reply.refusal.message);
    }
    channel_close(&channel);
}

int main(int argc, char **argv)
{
    static struct fleet_node *nodes;
    struct membership token;
    struct error err;
    int64_t size;

    if (argc < 3 || argc > 4 || !text_to_integer(argv[2], 1, 10000, &size)) {
        fputs(usage, stderr);
        return 2;
    }
    if (token_parse(argv[1], &token, &err) < 0)
        errx(2, "%s", err.message);

    service_prepare_process();
    struct fleet fleet = {
        .loop = ev_default_loop(0), .context = zmq_ctx_new(), .size = (size_t)size};
    zmq_ctx_set(fleet.context, ZMQ_MAX_SOCKETS, (int)(size + 1) * SOCKETS_OF_NODE);
    nodes = xcalloc(fleet.size, sizeof *nodes);
    for (size_t i = 0; i < fleet.size; i++) {
        nodes[i] = (struct fleet_node){.fleet = &fleet, .membership = token};
        snprintf(nodes[i].membership.name, sizeof token.name, "%s%05zu",
                 argc > 3 ? argv[3] : "node", i + 1);
    }
    join(&fleet, &token, nodes);
    for (size_t i = 0; i < fleet.size; i++)
        node_start(&nodes[i]);
    ev_run(fleet.loop, 0);
    return 0;
}
