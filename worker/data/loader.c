/* loader.c - a loader's options, and the position that the program has reached. */
#include "common/memory.h"
#include "worker/data/batch.h"
#include "worker/data/order.h"
#include "worker/data/ring.h"
#include "worker/report/progress.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_THREADS = 256,
    MAX_PREFETCH = 1024,
    PREFETCH_BYTES = 1 << 20 /* small batches are made ahead until they fill this much */
};

#define MAX_BATCH_BYTES ((size_t)1 << 40)
#define MAX_GLOBAL_BATCH (INT64_C(1) << 40)

enum pass_state {
    PASS_FRESH,
    PASS_RESTORED, /* no batch was taken since */
    PASS_MIDWAY,
    PASS_ENDING /* the last batch was taken, and the end is still to be told */
};

struct traind_loader {
    traind_source *order;
    struct plan plan;
    struct ring *ring;
    struct backend_stream *streams[TRAIND_MAX_DEVICES];
    struct cursor at;
    enum pass_state pass;
    bool in_step; /* every rank of the job takes each batch */
};

static int check_range(const char *name, int64_t value, int64_t min, int64_t max, struct error *err)
{
    if (value < min || value > max)
        return error_set(err, EINVAL, "%s is %" PRId64 "; use %" PRId64 " to %" PRId64, name, value,
                         min, max);
    return 0;
}

static int make_plan(const traind_worker *worker, int64_t length,
                     const traind_loader_options *options, struct plan *plan, struct error *err)
{
    *plan = (struct plan){length, options->global_batch_size, options->rank, options->world_size,
                          options->mode};
    if (options->world_size == 0) {
        if (options->rank)
            return error_set(err, EINVAL, "rank is %d, but world_size is 0; set both or neither",
                             options->rank);
        plan->rank = worker ? worker->rank : 0;
        plan->world_size = worker ? worker->world_size : 1;
    }
    if (check_range("global_batch_size", plan->global_batch, 1, MAX_GLOBAL_BATCH, err) < 0 ||
        check_range("world_size", plan->world_size, 1, INT32_MAX, err) < 0 ||
        check_range("rank", plan->rank, 0, plan->world_size - 1, err) < 0 ||
        check_range("mode", options->mode, 0, TRAIND_EVALUATE_PADDED, err) < 0 ||
        check_range("destination", options->destination, 0, TRAIND_TO_HOST, err) < 0 ||
        check_range("threads", options->threads, -1, MAX_THREADS, err) < 0 ||
        check_range("prefetch", options->prefetch, 0, MAX_PREFETCH, err) < 0 ||
        check_range("reserved", options->reserved, 0, 0, err) < 0)
        return error_result(err);
    if (plan->mode == TRAIND_TRAIN_DROP_LAST && length > 0 && length < plan->global_batch)
        return error_set(err, EINVAL,
                         "%" PRId64 " samples make no training step of %" PRId64
                         "; add samples, lower global_batch_size or keep the last batch",
                         length, plan->global_batch);
    return 0;
}

static int add_extra_field(struct layout *layout, const char *name, DLDataType dtype, int *number,
                           struct error *err)
{
    *number = name ? layout->field_count : -1;
    return name ? fields_add(&layout->fields, &layout->field_count,
                             &(traind_field){.name = name, .dtype = dtype}, err)
                : 0;
}

static int make_layout(const traind_loader *loader, const traind_worker *worker,
                       const traind_loader_options *options, struct layout *layout,
                       struct error *err)
{
    bool on_devices = worker && options->destination != TRAIND_TO_HOST;
    int64_t rows = plan_most_rows(&loader->plan);

    layout->backend = on_devices ? worker->backend : &backend_host;
    layout->on_host = layout->backend->device_type == kDLCPU;
    layout->destination = options->destination;
    layout->part_count =
        on_devices && options->destination != TRAIND_TO_PRIMARY ? worker->device_count : 1;
    for (int i = 0; on_devices && i < layout->part_count; i++)
        layout->devices[i] = worker->devices[i].ordinal;

    for (int i = 0; i < loader->order->field_count; i++)
        if (fields_add(&layout->fields, &layout->field_count, &loader->order->fields[i], err) < 0)
            return error_result(err);
    if (add_extra_field(layout, options->mask_field, TRAIND_BOOL, &layout->mask_field, err) < 0 ||
        add_extra_field(layout, options->index_field, TRAIND_INT64, &layout->index_field, err) < 0)
        return error_result(err);

    if (options->destination == TRAIND_SPLIT)
        rows = share_of(rows, layout->part_count, 0).count;
    for (int i = 0; i < layout->field_count; i++) {
        size_t bytes;
        if (__builtin_mul_overflow(field_bytes(&layout->fields[i]), rows, &bytes) ||
            bytes > MAX_BATCH_BYTES || layout->part_bytes + bytes > MAX_BATCH_BYTES)
            return error_set(err, EFBIG,
                             "a batch of %" PRId64 " rows is past the limit of 1T; lower "
                             "global_batch_size",
                             rows);
        layout->offsets[i] = layout->part_bytes;
        layout->part_bytes += ((bytes ? bytes - 1 : 0) | (BACKEND_ALIGNMENT - 1)) + 1;
    }
    return 0;
}

static int choose_depth(const traind_loader_options *options, int threads, size_t part_bytes)
{
    if (threads == 0 || options->prefetch)
        return threads ? options->prefetch : 1;
    int depth = part_bytes * 16 < PREFETCH_BYTES ? 16 : (int)(PREFETCH_BYTES / part_bytes);
    return depth > threads ? depth : threads + 1;
}

static int set_up(traind_loader *loader, traind_worker *worker, traind_source *source,
                  const traind_loader_options *options, struct error *err)
{
    struct layout layout = {0};

    if (!source)
        return error_set(err, EINVAL, "the source is NULL; check the call that made it");
    if (make_plan(worker, source->length, options, &loader->plan, err) < 0 ||
        source_order(source, options->shuffle, options->seed, &loader->order) < 0)
        return error_result(err);
    if (make_layout(loader, worker, options, &layout, err) < 0) {
        fields_free(layout.fields, layout.field_count);
        return error_result(err);
    }
    for (int i = 0; !layout.on_host && i < layout.part_count; i++)
        loader->streams[i] = worker->devices[i].stream;
    loader->in_step = options->mode != TRAIND_EVALUATE &&
                      (!worker || loader->plan.world_size == worker->world_size);

    int threads = options->threads < 0 ? 0 : options->threads ? options->threads : 1;
    struct ring_options ring = {worker, loader->order, loader->plan, threads,
                                choose_depth(options, threads, layout.part_bytes)};
    if (ring_open(&layout, &ring, &loader->ring, err) < 0)
        return error_result(err);
    return loader->order->start.order ? traind_loader_restore(loader, &loader->order->start) : 0;
}

int traind_loader_open(traind_worker *worker, traind_source *source,
                       const traind_loader_options *given, traind_loader **opened)
{
    traind_loader_options options;

    *opened = NULL;
    if (options_read(&options, sizeof options, given, "TRAIND_LOADER_OPTIONS", last_error()) < 0)
        return error_result(last_error());

    traind_loader *loader = xcalloc(1, sizeof *loader);
    int result = set_up(loader, worker, source, &options, last_error());
    if (result < 0)
        traind_loader_close(loader);
    else
        *opened = loader;
    return result;
}

void traind_loader_close(traind_loader *loader)
{
    if (!loader)
        return;
    if (loader->ring)
        ring_close(loader->ring);
    traind_source_close(loader->order);
    free(loader);
}

static int take(traind_loader *loader, traind_batch **batch)
{
    enum activity (*begin)(enum activity) = loader->in_step ? progress_mark : progress_switch;
    enum activity before = begin(ACTIVITY_DATA);
    int result = ring_take(loader->ring, loader->at, loader->streams, batch, last_error());

    if (result == 0)
        progress_step();
    begin(before);
    return result;
}

int traind_loader_next(traind_loader *loader, traind_batch **batch)
{
    struct step step;

    traind_batch_release(*batch);
    *batch = NULL;
    if (loader->pass == PASS_ENDING || !plan_step(&loader->plan, loader->at, &step)) {
        if (loader->pass != PASS_ENDING)
            loader->at = (struct cursor){loader->at.epoch + 1, 0};
        loader->pass = PASS_FRESH;
        return 0;
    }
    if (take(loader, batch) < 0)
        return error_result(last_error());
    loader->at = plan_after(&loader->plan, &step);
    loader->pass = loader->at.consumed ? PASS_MIDWAY : PASS_ENDING;
    return 1;
}

int traind_loader_next_dlpack(traind_loader *loader, DLManagedTensor **tensors, int capacity,
                              traind_batch_info *info, size_t info_size)
{
    const struct layout *layout = ring_layout(loader->ring);
    int needed = layout->part_count * layout->field_count;
    traind_batch *batch = NULL;

    if (capacity < needed)
        return error_set(last_error(), EINVAL, "there is room for %d tensors; a batch has %d",
                         capacity, needed);
    int result = traind_loader_next(loader, &batch);
    if (result <= 0)
        return result;
    for (int i = 0; i < needed; i++)
        tensors[i] = batch_export(batch, i / layout->field_count, i % layout->field_count);
    if (info) {
        memset(info, 0, info_size);
        memcpy(info, &batch->info, info_size < sizeof *info ? info_size : sizeof *info);
    }
    traind_batch_release(batch);
    return 1;
}

void traind_loader_begin(traind_loader *loader)
{
    if (loader->pass == PASS_MIDWAY)
        loader->at = (struct cursor){loader->at.epoch + 1, 0};
    if (loader->pass != PASS_RESTORED)
        loader->pass = PASS_FRESH;
}

int traind_loader_set_epoch(traind_loader *loader, int64_t epoch)
{
    if (check_range("the epoch", epoch, 0, MAX_EPOCH, last_error()) < 0)
        return error_result(last_error());
    if (loader->pass != PASS_RESTORED || loader->at.epoch != epoch) {
        loader->at = (struct cursor){epoch, 0};
        loader->pass = PASS_FRESH;
    }
    return 0;
}

static uint64_t order_name(const traind_loader *loader)
{
    /* Never 0, and exact as a double, so that it survives JSON in any language. */
    return loader->order->fingerprint >> 11 | 1;
}

void traind_loader_position(const traind_loader *loader, traind_position *position)
{
    *position = (traind_position){loader->at.epoch, loader->at.consumed, order_name(loader)};
}

int traind_loader_restore(traind_loader *loader, const traind_position *position)
{
    struct error *err = last_error();

    if (position->order && position->order != order_name(loader))
        return error_set(err, EINVAL,
                         "the position was saved with another order: the seed, shuffling, length "
                         "or composition has changed. Undo that, or set its order to 0 to accept "
                         "repeated and skipped samples");
    if (check_range("the position's epoch", position->epoch, 0, MAX_EPOCH, err) < 0 ||
        check_range("the position's consumed", position->consumed, 0, loader->plan.length, err) < 0)
        return error_result(err);
    loader->at = plan_settle(&loader->plan, (struct cursor){position->epoch, position->consumed});
    loader->pass = PASS_RESTORED;
    return 0;
}

int traind_loader_set_stream(traind_loader *loader, int part, void *stream)
{
    if (check_range("the part", part, 0, traind_loader_part_count(loader) - 1, last_error()) < 0)
        return error_result(last_error());
    loader->streams[part] = stream;
    return 0;
}

int64_t traind_loader_steps(const traind_loader *loader)
{
    return plan_steps(&loader->plan);
}

int traind_loader_part_count(const traind_loader *loader)
{
    return ring_layout(loader->ring)->part_count;
}

int traind_loader_field_count(const traind_loader *loader)
{
    return ring_layout(loader->ring)->field_count;
}

const traind_field *traind_loader_field(const traind_loader *loader, int index)
{
    const struct layout *layout = ring_layout(loader->ring);

    return index >= 0 && index < layout->field_count ? &layout->fields[index] : NULL;
}

int traind_loader_source(const traind_loader *loader, traind_source **source)
{
    int result = source_order(loader->order, false, 0, source);

    if (result == 0)
        traind_loader_position(loader, &(*source)->start);
    return result;
}
