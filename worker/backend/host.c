/* host.c - the backend for a worker with no GPU: each piece of work is done at once. */
#include "worker/backend/backend.h"
#include "worker/backend/scramble.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* A simulated node may declare any number of devices. */
static int start(int *count, struct error *err)
{
    *count = INT_MAX;
    return 0;
}

static int use_device(int device, struct error *err)
{
    return 0;
}

static int pci_id(int device, char *text, size_t size, struct error *err)
{
    snprintf(text, size, "%s", "");
    return 0;
}

static int enable_peer(int device, int peer, bool *enabled, struct error *err)
{
    *enabled = true;
    return 0;
}

static int allocate(int device, size_t bytes, void **memory, struct error *err)
{
    *memory = NULL;
    if (bytes > PTRDIFF_MAX || posix_memalign(memory, BACKEND_ALIGNMENT, bytes ? bytes : 1) != 0)
        return error_set(err, ENOMEM, "cannot allocate %zu bytes of host memory", bytes);
    return 0;
}

static void release(int device, void *memory)
{
    free(memory);
}

static int stream_create(int device, enum stream_kind kind, struct backend_stream **stream,
                         struct error *err)
{
    *stream = NULL;
    return 0;
}

static void stream_destroy(int device, struct backend_stream *stream)
{
}

static int stream_wait(int device, struct backend_stream *stream, struct backend_event *event,
                       struct error *err)
{
    return 0;
}

static int stream_query(int device, struct backend_stream *stream, bool *done, struct error *err)
{
    *done = true;
    return 0;
}

static int stream_synchronize(int device, struct backend_stream *stream, struct error *err)
{
    return 0;
}

static int event_create(int device, struct backend_event **event, struct error *err)
{
    *event = NULL;
    return 0;
}

static void event_destroy(int device, struct backend_event *event)
{
}

static int event_record(int device, struct backend_event *event, struct backend_stream *stream,
                        struct error *err)
{
    return 0;
}

static int event_synchronize(int device, struct backend_event *event, struct error *err)
{
    return 0;
}

static int copy(int device, void *to, const void *from, size_t bytes, enum copy_kind kind,
                struct backend_stream *stream, struct error *err)
{
    if (bytes > 0)
        memmove(to, from, bytes);
    return 0;
}

static int copy_peer(int device, void *to, int from_device, const void *from, size_t bytes,
                     struct backend_stream *stream, struct error *err)
{
    return copy(device, to, from, bytes, COPY_ON_DEVICE, stream, err);
}

static int scramble_words(int device, uint32_t *words, uint32_t count, uint32_t rounds,
                          struct backend_stream *stream, struct error *err)
{
    for (uint32_t i = 0; i < count; i++)
        words[i] = scramble(words[i], rounds);
    return 0;
}

const struct backend backend_host = {
    .version = TRAIND_VERSION,
    .name = "host",
    .device_type = kDLCPU,
    .start = start,
    .use_device = use_device,
    .pci_id = pci_id,
    .enable_peer = enable_peer,
    .pinned_alloc = allocate,
    .pinned_free = release,
    .device_alloc = allocate,
    .device_free = release,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_wait = stream_wait,
    .stream_query = stream_query,
    .stream_synchronize = stream_synchronize,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_synchronize = event_synchronize,
    .copy_async = copy,
    .copy_peer_async = copy_peer,
    .scramble_async = scramble_words,
};
