/* worker.c - open and close a worker, and say what it is. */
#include "common/memory.h"
#include "common/text.h"
#include "worker/devices/affinity.h"
#include "worker/devices/resolve.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_TIMEOUT_MS = 10 * 60 * 1000
};

static int resolve(const traind_options *given, traind_options *options, traind_placement *place,
                   struct error *err)
{
    if (options_read(options, sizeof *options, given, "TRAIND_OPTIONS", err) < 0)
        return error_result(err);
    if (options->timeout_ms < 0)
        return error_set(err, EINVAL,
                         "timeout_ms is %lld; use a positive time, or 0 for 10 minutes",
                         (long long)options->timeout_ms);
    if (options->use < TRAIND_USE_AUTO || options->use > TRAIND_USE_ALL_GPUS)
        return error_set(err, EINVAL, "use is %d; give one of the TRAIND_USE_ values",
                         options->use);
    if (resolve_ranks(place, err) < 0)
        return error_result(err);
    return resolve_devices(options->use, place, err);
}

int traind_resolve(const traind_options *given, traind_placement *placement)
{
    if (!placement || placement->size < sizeof *placement)
        return error_set(last_error(), EINVAL, "initialise the placement with TRAIND_PLACEMENT");
    traind_options options;
    traind_placement place = {.size = placement->size};
    int result = resolve(given, &options, &place, last_error());
    if (result == 0)
        *placement = place;
    return result;
}

static int start_backend(struct traind_worker *worker, const traind_placement *place,
                         struct error *err)
{
    int visible = 0;
    if (place->device_type == kDLCUDA && backend_load_cuda(&worker->backend, err) < 0)
        return error_result(err);
    if (worker->backend->start(&visible, err) < 0)
        return error_result(err);
    for (int i = 0; i < place->device_count; i++)
        if (place->devices[i] >= visible)
            return error_set(err, ENODEV,
                             "it needs cuda:%d, but CUDA sees %s; leave CUDA_VISIBLE_DEVICES as "
                             "the launcher set it, and run `trainctl check`",
                             place->devices[i], text_count(visible, "GPU").text);
    return 0;
}

/* Before any context is made, so that the driver's own threads and buffers are near as well. */
static int move_near_primary(const struct traind_worker *worker, const traind_options *options,
                             const traind_placement *place, struct error *err)
{
    char pci_id[32];
    if (options->keep_cpus || place->device_type != kDLCUDA)
        return 0;
    if (worker->backend->pci_id(place->devices[TRAIND_PRIMARY], pci_id, sizeof pci_id, err) < 0)
        return error_result(err);
    affinity_move_near(pci_id);
    return 0;
}

static int open_devices(struct traind_worker *worker, const traind_placement *place,
                        struct error *err)
{
    const struct backend *backend = worker->backend;
    for (int i = 0; i < place->device_count; i++) {
        struct worker_device *device = &worker->devices[i];
        device->ordinal = place->devices[i];
        if (backend->stream_create(device->ordinal, STREAM_COMPUTE, &device->stream, err) < 0)
            return error_result(err);
        worker->device_count++;
    }
    for (int i = 0; i < place->device_count; i++)
        for (int peer = 0; peer < place->device_count; peer++) {
            bool enabled;
            if (peer != i &&
                backend->enable_peer(place->devices[i], place->devices[peer], &enabled, err) < 0)
                return error_result(err);
        }
    return backend->use_device(place->devices[TRAIND_PRIMARY], err);
}

int worker_open(const traind_options *options, const traind_placement *place,
                struct traind_worker **opened, struct error *err)
{
    struct traind_worker *worker = xcalloc(1, sizeof *worker);
    *worker = (struct traind_worker){
        .rank = place->rank,
        .world_size = place->world_size,
        .local_rank = place->local_rank,
        .local_world_size = place->local_world_size,
        .node_rank = place->node_rank,
        .num_nodes = place->num_nodes,
        .timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS,
        .backend = &backend_host,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (start_backend(worker, place, err) < 0 ||
        move_near_primary(worker, options, place, err) < 0 ||
        open_devices(worker, place, err) < 0) {
        traind_close(worker);
        return error_result(err);
    }
    *opened = worker;
    return 0;
}

int traind_open(const traind_options *given, traind_worker **worker)
{
    struct error *err = last_error();
    if (!worker)
        return error_set(err, EINVAL, "traind_open() needs a place for the worker");
    *worker = NULL;
    traind_options options;
    traind_placement place = TRAIND_PLACEMENT;
    if (resolve(given, &options, &place, err) < 0)
        return error_result(err);
    if (worker_open(&options, &place, worker, err) < 0)
        return error_context(err, "rank %d cannot use its %s", place.rank,
                             place.device_count == 1 ? "GPU" : "GPUs");
    return 0;
}

void traind_close(traind_worker *worker)
{
    if (!worker)
        return;
    if (worker->collective)
        worker->close_collective(worker->collective);
    for (int i = 0; i < worker->device_count; i++)
        worker->backend->stream_destroy(worker->devices[i].ordinal, worker->devices[i].stream);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

int traind_rank(const traind_worker *worker)
{
    return worker->rank;
}

int traind_world_size(const traind_worker *worker)
{
    return worker->world_size;
}

int traind_local_rank(const traind_worker *worker)
{
    return worker->local_rank;
}

int traind_local_world_size(const traind_worker *worker)
{
    return worker->local_world_size;
}

int traind_node_rank(const traind_worker *worker)
{
    return worker->node_rank;
}

int traind_num_nodes(const traind_worker *worker)
{
    return worker->num_nodes;
}

int traind_device_count(const traind_worker *worker)
{
    return worker->device_count;
}

DLDevice traind_device(const traind_worker *worker, int index)
{
    DLDevice device = {worker->backend->device_type, -1};
    if (index >= 0 && index < worker->device_count)
        device.device_id = worker->devices[index].ordinal;
    return device;
}

void *traind_stream(const traind_worker *worker, int index)
{
    return index >= 0 && index < worker->device_count ? worker->devices[index].stream : NULL;
}
