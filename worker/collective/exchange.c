#include "worker/collective/exchange.h"

#include "common/cleanup.h"
#include "common/memory.h"
#include "worker/collective/element.h"

#include <string.h>
#include <zmq.h>

static int reduce(const struct request *request, const struct buffer payloads[],
                  struct buffer *result, struct error *err)
{
    const struct element *element = element_find(request->type);
    size_t parts = (size_t)request->parts, total = parts * (size_t)request->world_size;
    bool valid = element && parts >= 1 && parts <= TRAIND_MAX_DEVICES;

    for (int rank = 1; rank < request->world_size; rank++)
        valid = valid && payloads[rank].length == payloads[0].length;
    if (!valid)
        return error_set(err, EPROTO, "the ranks sent data that does not fit %s", request->call);

    size_t length = payloads[0].length / parts;
    CLEANUP(free_pointer) const char **arrays = xcalloc(total, sizeof *arrays);
    for (size_t i = 0; i < total; i++)
        arrays[i] = buffer_text(&payloads[i / parts]) + i % parts * length;
    element_reduce(element, request->reduction, buffer_reserve(result, length), arrays, total,
                   length / (element->bits / 8));
    buffer_resize(result, length);
    return 0;
}

int exchange_combine(const struct request *request, const struct buffer payloads[],
                     struct buffer *result, struct error *err)
{
    buffer_resize(result, 0);
    if (request->kind != REQUEST_GATHER)
        return reduce(request, payloads, result, err);
    for (int rank = 0; rank < request->world_size; rank++)
        buffer_append(result, buffer_text(&payloads[rank]), payloads[rank].length);
    return 0;
}

int exchange_send(void *socket, const void *header, size_t header_size, const void *payload,
                  size_t length)
{
    zmq_msg_t frame;

    if (zmq_msg_init_size(&frame, header_size + length) < 0)
        abort();
    if (header_size)
        memcpy(zmq_msg_data(&frame), header, header_size);
    if (length)
        memcpy((char *)zmq_msg_data(&frame) + header_size, payload, length);
    while (zmq_msg_send(&frame, socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR) {
            int code = errno;
            zmq_msg_close(&frame);
            return -code;
        }
    return 0;
}
