/* backend.h - all that the library asks of a device, as one table of functions.
 *
 * `device` is the backend's own number (worker_device.ordinal), never an index in the worker's
 * list. Any thread may call anything, and no call relies on the thread's current device. A stream
 * or an event belongs to the device that it was made for. The host backend does each piece of
 * work at once, so its streams and events are NULL. Releasing NULL does nothing.
 */
#pragma once

#include "common/error.h"

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BACKEND_ALIGNMENT = 256
};

struct backend_stream; /* on CUDA, a pointer to it is a cudaStream_t */
struct backend_event;

enum stream_kind {
    STREAM_COMPUTE, /* also ordered with CUDA's default stream */
    STREAM_SIDE     /* ordered only by events */
};

enum copy_kind {
    COPY_TO_DEVICE,
    COPY_TO_HOST,
    COPY_ON_DEVICE
};

struct backend {
    const char *version; /* TRAIND_VERSION; first, so that any release can compare it */
    const char *name;    /* "host" or "cuda" */
    DLDeviceType device_type;

    /* Start the driver, and count the devices that this process sees. */
    int (*start)(int *count, struct error *err);
    /* Make it the thread's current device, for libraries such as NCCL that go by that. */
    int (*use_device)(int device, struct error *err);
    /* Such as "0000:3B:00.0"; empty on the host. */
    int (*pci_id)(int device, char *text, size_t size, struct error *err);
    /* Let `device` reach the memory of `peer`, if the hardware can. */
    int (*enable_peer)(int device, int peer, bool *enabled, struct error *err);

    /* Pinned memory serves every device. Finish the work that uses memory before freeing it. */
    int (*pinned_alloc)(int device, size_t bytes, void **memory, struct error *err);
    void (*pinned_free)(int device, void *memory);
    int (*device_alloc)(int device, size_t bytes, void **memory, struct error *err);
    void (*device_free)(int device, void *memory);

    int (*stream_create)(int device, enum stream_kind kind, struct backend_stream **stream,
                         struct error *err);
    void (*stream_destroy)(int device, struct backend_stream *stream);
    /* Later work on the stream waits for the event's last record. The event may be a peer's. */
    int (*stream_wait)(int device, struct backend_stream *stream, struct backend_event *event,
                       struct error *err);
    int (*stream_query)(int device, struct backend_stream *stream, bool *done, struct error *err);
    int (*stream_synchronize)(int device, struct backend_stream *stream, struct error *err);

    /* An event that was never recorded is done. */
    int (*event_create)(int device, struct backend_event **event, struct error *err);
    void (*event_destroy)(int device, struct backend_event *event);
    int (*event_record)(int device, struct backend_event *event, struct backend_stream *stream,
                        struct error *err);
    int (*event_synchronize)(int device, struct backend_event *event, struct error *err);

    /* Queue a copy. Leave the host's side alone until it is done. */
    int (*copy_async)(int device, void *to, const void *from, size_t bytes, enum copy_kind kind,
                      struct backend_stream *stream, struct error *err);
    /* Queue a copy from another device, on a stream of `device`. It needs no peer access. */
    int (*copy_peer_async)(int device, void *to, int from_device, const void *from, size_t bytes,
                           struct backend_stream *stream, struct error *err);
    /* Queue scramble() of each word, for checks and benchmarks. */
    int (*scramble_async)(int device, uint32_t *words, uint32_t count, uint32_t rounds,
                          struct backend_stream *stream, struct error *err);
};

extern const struct backend backend_host;

/* Load the CUDA backend, which stays loaded. This does not start the driver. */
int backend_load_cuda(const struct backend **backend, struct error *err);
