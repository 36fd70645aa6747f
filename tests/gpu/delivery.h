/* delivery.h - run a loader as a training loop does, and check every byte that its GPUs got.
 *
 * The loop only queues work on each batch: a copy to a log on the same GPU. It waits for its stream
 * after an epoch's first step, when the batch's own copy may still be due, and otherwise runs far
 * ahead of the GPU. So the logs are right only if the loader's events order everything.
 */
#pragma once

#include "tests/gpu/gpu.h"
#include "worker/backend/scramble.h"
#include "worker/devices/worker.h"

#include <stdlib.h>

enum {
    DELIVERY_ROW = 1001, /* bytes; odd, so that rows are not aligned */
    DELIVERY_BATCH = 7
};

struct delivery {
    traind_worker *worker;
    traind_destination destination;
    int threads, samples, epochs;
    uint32_t work; /* rounds of a kernel that holds up each step, so that the loader runs ahead */

    int parts;
    struct {
        void *memory, *scratch;
        int64_t *samples, rows;
    } logs[TRAIND_MAX_DEVICES];
};

static inline unsigned char delivery_byte(int64_t sample, int at)
{
    return (unsigned char)(scramble((uint32_t)(sample * DELIVERY_ROW + at), 2) >> 24);
}

static inline int delivery_read(void *context, const traind_sample *sample, void *const *fields)
{
    (void)context;
    for (int at = 0; at < DELIVERY_ROW; at++)
        ((unsigned char *)fields[0])[at] = delivery_byte(sample->index, at);
    return 0;
}

/* Queue the step's work on one part, and note which samples it should hold. */
static inline int delivery_log(struct delivery *run, traind_batch *batch, int part, int64_t first)
{
    const struct worker_device *device = &run->worker->devices[part];
    const struct backend *backend = run->worker->backend;
    int64_t logged = run->logs[part].rows;
    DLManagedTensor *tensor;

    assert_ok(traind_batch_export(batch, part, "row", &tensor));
    DLTensor rows = tensor->dl_tensor;
    int64_t count = rows.shape[0];
    tensor->deleter(tensor);
    assert_int_equal(rows.device.device_type, kDLCUDA);
    assert_int_equal(rows.device.device_id, device->ordinal);
    assert_ok(traind_order(run->samples, 0, traind_batch_get_info(batch)->epoch, first, count,
                           run->logs[part].samples + logged));
    run->logs[part].rows += count;
    if (run->work && backend->scramble_async(device->ordinal, run->logs[part].scratch, 1, run->work,
                                             device->stream, last_error()) < 0)
        return error_result(last_error());
    return backend->copy_async(device->ordinal,
                               (char *)run->logs[part].memory + logged * DELIVERY_ROW, rows.data,
                               count * DELIVERY_ROW, COPY_ON_DEVICE, device->stream, last_error());
}

static inline int delivery_step(struct delivery *run, traind_batch *batch)
{
    int64_t first = traind_batch_get_info(batch)->position, rows;
    int result = 0;

    assert_int_equal(traind_batch_get_info(batch)->part_count, run->parts);
    for (int part = 0; part < run->parts && result == 0; part++) {
        result = delivery_log(run, batch, part, first);
        if (result == 0 && traind_batch_get_info(batch)->position == 0)
            result = traind_synchronize(run->worker, part);
        assert_ok(traind_batch_part(batch, part, &rows, NULL));
        first += run->destination == TRAIND_SPLIT ? rows : 0;
    }
    return result;
}

static inline void delivery_prepare(struct delivery *run)
{
    size_t rows = (size_t)run->samples * run->epochs;

    run->parts = run->destination == TRAIND_TO_PRIMARY ? 1 : traind_device_count(run->worker);
    for (int part = 0; part < run->parts; part++) {
        assert_ok(traind_alloc(run->worker, part, rows * DELIVERY_ROW, &run->logs[part].memory));
        assert_ok(traind_alloc(run->worker, part, sizeof(uint32_t), &run->logs[part].scratch));
        run->logs[part].samples = calloc(rows, sizeof(int64_t));
    }
}

/* Returns the first failure, having closed the loader all the same. */
static inline int delivery_run(struct delivery *run)
{
    traind_loader_options options = {.size = sizeof options,
                                     .global_batch_size = DELIVERY_BATCH,
                                     .shuffle = 1,
                                     .destination = run->destination,
                                     .threads = run->threads,
                                     .prefetch = 2,
                                     .world_size = 1};
    traind_field field = {"row", TRAIND_UINT8, 1, {DELIVERY_ROW}};
    traind_source *source;
    traind_loader *loader;
    traind_batch *batch = NULL;

    assert_ok(traind_source_callback(&field, 1, run->samples, delivery_read, NULL, &source));
    int result = traind_loader_open(run->worker, source, &options, &loader);
    for (int epoch = 0; epoch < run->epochs && result >= 0;) {
        result = traind_loader_next(loader, &batch);
        epoch += result == 0;
        if (result > 0)
            result = delivery_step(run, batch);
    }
    struct error first_failure = *last_error();
    traind_batch_release(batch);
    traind_loader_close(loader);
    traind_source_close(source);
    *last_error() = first_failure;
    return result;
}

/* Free the logs, after checking them if the run was `complete`. */
static inline void delivery_finish(struct delivery *run, bool complete)
{
    int64_t total = 0, wrong = 0;

    for (int part = 0; part < run->parts; part++) {
        int64_t size = complete ? run->logs[part].rows * DELIVERY_ROW : 0;
        unsigned char *bytes = malloc(size + 1);

        assert_ok(traind_copy_to_host(run->worker, part, bytes, run->logs[part].memory, size));
        for (int64_t at = 0; at < size; at++)
            wrong += bytes[at] != delivery_byte(run->logs[part].samples[at / DELIVERY_ROW],
                                                (int)(at % DELIVERY_ROW));
        total += run->logs[part].rows;
        free(bytes);
        free(run->logs[part].samples);
        traind_free(run->worker, part, run->logs[part].memory);
        traind_free(run->worker, part, run->logs[part].scratch);
    }
    if (wrong)
        fail_msg("%lld bytes arrived wrong", (long long)wrong);
    if (complete)
        assert_int_equal(total, run->samples * run->epochs *
                                    (run->destination == TRAIND_REPLICATE ? run->parts : 1));
}

static inline void assert_delivers(traind_worker *worker, traind_destination destination,
                                   int threads, uint32_t work)
{
    struct delivery run = {worker, destination, threads, .samples = 148, .epochs = 2, .work = work};

    delivery_prepare(&run);
    assert_ok(delivery_run(&run));
    delivery_finish(&run, true);
}
