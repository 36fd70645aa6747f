/* memory.c - device memory for programs, the same with and without a GPU. */
#include "common/text.h"
#include "worker/devices/worker.h"

#include <errno.h>

int worker_check_index(const struct traind_worker *worker, int index, struct error *err)
{
    if (!worker)
        return error_set(err, EINVAL, "the worker is NULL; open one with traind_open()");
    if (index < 0 || index >= worker->device_count)
        return error_set(err, EINVAL, "there is no device %d: this worker has %s, counted from 0",
                         index, text_count(worker->device_count, "device").text);
    return 0;
}

int worker_synchronize(struct traind_worker *worker, int index, struct error *err)
{
    int result = worker_check_index(worker, index, err);
    if (result < 0)
        return result;
    if (worker->wait_for_stream)
        return worker->wait_for_stream(worker, index, err);
    const struct worker_device *device = &worker->devices[index];
    return worker->backend->stream_synchronize(device->ordinal, device->stream, err);
}

int traind_synchronize(traind_worker *worker, int index)
{
    return worker_synchronize(worker, index, last_error());
}

int traind_alloc(traind_worker *worker, int index, size_t bytes, void **memory)
{
    if (!memory)
        return error_set(last_error(), EINVAL, "traind_alloc() needs a place for the address");
    *memory = NULL;
    int result = worker_check_index(worker, index, last_error());
    if (result < 0)
        return result;
    return worker->backend->device_alloc(worker->devices[index].ordinal, bytes, memory,
                                         last_error());
}

void traind_free(traind_worker *worker, int index, void *memory)
{
    struct error ignored;
    if (!memory || worker_check_index(worker, index, &ignored) < 0)
        return;
    /* A peer's kernels and copies can reach this memory too. */
    for (int i = 0; i < worker->device_count; i++)
        worker_synchronize(worker, i, &ignored);
    worker->backend->device_free(worker->devices[index].ordinal, memory);
}

/* Waiting comes first: a copy of unpinned memory blocks behind earlier work, with no deadline. */
static int prepare_copy(traind_worker *worker, int index, const void *to, const void *from,
                        size_t bytes)
{
    if (bytes > 0 && (!to || !from))
        return error_set(last_error(), EINVAL, "cannot copy %zu bytes %s NULL", bytes,
                         to ? "from" : "to");
    return traind_synchronize(worker, index);
}

static int copy(traind_worker *worker, int index, void *to, const void *from, size_t bytes,
                enum copy_kind kind)
{
    int result = prepare_copy(worker, index, to, from, bytes);
    if (result < 0 || bytes == 0)
        return result;
    const struct worker_device *device = &worker->devices[index];
    result = worker->backend->copy_async(device->ordinal, to, from, bytes, kind, device->stream,
                                         last_error());
    return result < 0 ? result : traind_synchronize(worker, index);
}

int traind_copy_to_device(traind_worker *worker, int index, void *to, const void *from,
                          size_t bytes)
{
    return copy(worker, index, to, from, bytes, COPY_TO_DEVICE);
}

int traind_copy_to_host(traind_worker *worker, int index, void *to, const void *from, size_t bytes)
{
    return copy(worker, index, to, from, bytes, COPY_TO_HOST);
}

int traind_copy_between(traind_worker *worker, int to_index, void *to, int from_index,
                        const void *from, size_t bytes)
{
    if (to_index == from_index)
        return copy(worker, to_index, to, from, bytes, COPY_ON_DEVICE);
    int result = worker_check_index(worker, to_index, last_error());
    if (result == 0)
        result = prepare_copy(worker, from_index, to, from, bytes);
    if (result < 0 || bytes == 0)
        return result;
    const struct worker_device *device = &worker->devices[to_index];
    result =
        worker->backend->copy_peer_async(device->ordinal, to, worker->devices[from_index].ordinal,
                                         from, bytes, device->stream, last_error());
    return result < 0 ? result : traind_synchronize(worker, to_index);
}
