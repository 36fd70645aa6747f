/* frames.c - a message as ZeroMQ frames: the route (at a listener), the JSON, then any payload. */
#include "proto/transport.h"

#include "common/cleanup.h"
#include "common/memory.h"
#include "common/text.h"

#include <string.h>
#include <zmq.h>

/* Each variable ends with a NUL. */
struct packed_env {
    zmq_msg_t frame;
};

struct packed_env *env_pack(struct strings env)
{
    struct packed_env *packed = xcalloc(1, sizeof *packed);
    size_t length = 0;

    for (size_t i = 0; i < env.count; i++)
        length += strlen(env.items[i]) + 1;
    if (zmq_msg_init_size(&packed->frame, length) < 0)
        abort();
    char *next = zmq_msg_data(&packed->frame);
    for (size_t i = 0; i < env.count; i++)
        next = stpcpy(next, env.items[i]) + 1;
    return packed;
}

void packed_env_free(struct packed_env *packed)
{
    if (packed)
        zmq_msg_close(&packed->frame);
    free(packed);
}

/* The payload is followed by a NUL, whatever it holds. */
static void unpack_env(struct message *message, struct arena *arena)
{
    struct strings env = {0};

    for (size_t at = 0; at < message->payload_length; at += strlen(message->payload + at) + 1)
        *ARENA_APPEND(arena, env.items, env.count) = message->payload + at;
    message->prepare.spec.env = env;
}

static bool send_packed(struct channel *channel, struct packed_env *packed)
{
    CLEANUP(zmq_msg_close) zmq_msg_t frame;

    zmq_msg_init(&frame);
    zmq_msg_copy(&frame, &packed->frame);
    return TEMP_FAILURE_RETRY(zmq_msg_send(&frame, channel->socket, ZMQ_DONTWAIT)) >= 0;
}

static bool send_frame(struct channel *channel, const void *bytes, size_t length, bool more)
{
    int sent;

    do
        sent = zmq_send(channel->socket, bytes, length, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0));
    while (sent < 0 && errno == EINTR);
    return sent >= 0;
}

int channel_send(struct channel *channel, const struct route *to, const struct message *message,
                 struct error *err)
{
    CLEANUP(free_pointer) char *text = message_encode(message);
    struct packed_env *packed = message->packed_env;
    size_t length = strlen(text);
    size_t extra = packed ? zmq_msg_size(&packed->frame) : message->payload_length;

    /* The margin is for CURVE's own bytes, which count against the receiver's limit. */
    if (length + extra > MESSAGE_LIMIT - 64)
        return error_set(err, EMSGSIZE, "the '%s' message takes %s; the limit is %s",
                         message_type_name(message->type),
                         text_size((int64_t)(length + extra)).text, text_size(MESSAGE_LIMIT).text);
    if ((to && !send_frame(channel, to->bytes, to->length, true)) ||
        !send_frame(channel, text, length, extra > 0) ||
        (extra && !(packed ? send_packed(channel, packed)
                           : send_frame(channel, message->payload, extra, false))))
        return error_set(err, errno, "cannot send: %s", zmq_strerror(errno));
    return 0;
}

static bool receive_frame(struct channel *channel, zmq_msg_t *frame)
{
    int received;

    do
        received = zmq_msg_recv(frame, channel->socket, ZMQ_DONTWAIT);
    while (received < 0 && errno == EINTR);
    return received >= 0;
}

/* A peer can set User-Id on a local socket, but cannot override what libzmq sets itself. */
static void identify(struct channel *channel, zmq_msg_t *frame, struct arena *arena,
                     struct sender *from)
{
    const char *address = zmq_msg_gets(frame, "Peer-Address");

    from->local = channel->local;
    from->uid = (uid_t)-1;
    if (channel->local) {
        const char *credentials = address ? strchr(address, ':') : NULL;
        if (credentials)
            from->uid = (uid_t)strtoul(credentials + 1, NULL, 10);
    } else {
        const char *identity = zmq_msg_gets(frame, "User-Id");
        from->identity = arena_strdup(arena, identity ? identity : "");
        from->address = arena_strdup(arena, address ? address : "");
    }
}

int channel_receive(struct channel *channel, struct arena *arena, struct sender *from,
                    struct message *message, struct error *err)
{
    CLEANUP(zmq_msg_close) zmq_msg_t frame;

    zmq_msg_init(&frame);
    if (!receive_frame(channel, &frame))
        return error_set(err, errno, "cannot receive: %s", zmq_strerror(errno));
    if (channel->listens) {
        /* A route that a peer chose itself may be too long; such a peer gets no answers. */
        *from = (struct sender){0};
        if (zmq_msg_size(&frame) <= sizeof from->route.bytes) {
            from->route.length = (uint8_t)zmq_msg_size(&frame);
            memcpy(from->route.bytes, zmq_msg_data(&frame), from->route.length);
        }
        receive_frame(channel, &frame);
        identify(channel, &frame, arena, from);
    }

    int result = message_decode(zmq_msg_data(&frame), zmq_msg_size(&frame), arena, message, err);
    if (zmq_msg_more(&frame) && receive_frame(channel, &frame)) {
        message->payload_length = zmq_msg_size(&frame);
        message->payload = arena_strndup(arena, zmq_msg_data(&frame), message->payload_length);
        if (result == 0 && message->type == MSG_PREPARE && !channel->listens)
            unpack_env(message, arena);
    }
    while (zmq_msg_more(&frame) && receive_frame(channel, &frame))
        result = error_set(err, EPROTO, "the message has too many frames");
    return result;
}
