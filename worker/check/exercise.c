/* exercise.c - work with one right answer, and how fast its bytes moved.
 *
 * It all runs in probes, whose exit releases the devices' memory. Freeing it sooner would wait for
 * a device that may have hung.
 */
#include "common/cleanup.h"
#include "common/clock.h"
#include "common/memory.h"
#include "worker/backend/scramble.h"
#include "worker/check/check.h"
#include "worker/include/traind.h"

#include <string.h>

enum {
    COMPUTED_WORDS = 1 << 18,
    ROUNDS = 16,
    SAMPLES = 1000,
    TRIES = 5, /* the best counts, so the first is a warm-up */
};

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if ((call) < 0)                                                                            \
            return error_result(last_error());                                                     \
    } while (0)

/* Linear, so that a sum of patterns is the pattern of the sum. */
static uint32_t pattern(uint64_t place)
{
    return (uint32_t)place * 2654435761U;
}

static void fill(uint32_t *words, size_t bytes, uint32_t seed)
{
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = pattern(i + seed);
}

static void keep_best(int64_t *megabytes_a_second, double bytes, int64_t started_ns)
{
    int64_t rate = 1 + (int64_t)(bytes * 1000 / (double)(1 + clock_steady_ns() - started_ns));
    if (rate > *megabytes_a_second)
        *megabytes_a_second = rate;
}

int exercise_computation(traind_worker *worker)
{
    static uint32_t input[COMPUTED_WORDS], output[COMPUTED_WORDS];
    const struct worker_device *device = &worker->devices[TRAIND_PRIMARY];
    void *memory;
    int wrong = 0;

    fill(input, sizeof input, 1);
    TRY(traind_alloc(worker, TRAIND_PRIMARY, sizeof input, &memory));
    TRY(traind_copy_to_device(worker, TRAIND_PRIMARY, memory, input, sizeof input));
    TRY(worker->backend->scramble_async(device->ordinal, memory, COMPUTED_WORDS, ROUNDS,
                                        device->stream, last_error()));
    TRY(traind_copy_to_host(worker, TRAIND_PRIMARY, output, memory, sizeof output));
    for (int i = 0; i < COMPUTED_WORDS; i++)
        wrong += output[i] != scramble(input[i], ROUNDS);
    if (wrong)
        return error_set(last_error(), EBADMSG,
                         "it got %d of %d results wrong; do not train on it, and have it tested "
                         "or replaced",
                         wrong, COMPUTED_WORDS);
    return 0;
}

int exercise_loader(traind_worker *worker)
{
    static int32_t numbers[SAMPLES], rows[SAMPLES];
    traind_field field = {.name = "number", .dtype = TRAIND_INT32};
    traind_loader_options options = {
        .size = sizeof options, .global_batch_size = 64, .shuffle = 1, .world_size = 1};
    traind_source *source;
    traind_loader *loader;
    traind_batch *batch = NULL;
    int result, seen[SAMPLES] = {0};

    for (int i = 0; i < SAMPLES; i++)
        numbers[i] = i;
    TRY(traind_source_array(&field, numbers, SAMPLES, &source));
    TRY(traind_loader_open(worker, source, &options, &loader));
    while ((result = traind_loader_next(loader, &batch)) > 0) {
        size_t count = (size_t)traind_batch_get_info(batch)->count;
        TRY(traind_copy_to_host(worker, TRAIND_PRIMARY, rows,
                                traind_batch_data(batch, TRAIND_PRIMARY, field.name),
                                count * sizeof *rows));
        for (size_t i = 0; i < count; i++)
            if (rows[i] >= 0 && rows[i] < SAMPLES)
                seen[rows[i]]++;
    }
    TRY(result);
    for (int i = 0; i < SAMPLES; i++)
        if (seen[i] != 1)
            return error_set(last_error(), EBADMSG,
                             "the loader's batches arrived damaged; have the memory tested");
    return 0;
}

static int timed_copy(traind_worker *worker, void *to, const void *from, size_t bytes,
                      enum copy_kind kind, int64_t *best)
{
    const struct worker_device *device = &worker->devices[TRAIND_PRIMARY];
    for (int i = 0; i < TRIES; i++) {
        int64_t started = clock_steady_ns();
        TRY(worker->backend->copy_async(device->ordinal, to, from, bytes, kind, device->stream,
                                        last_error()));
        TRY(traind_synchronize(worker, TRAIND_PRIMARY));
        keep_best(best, (double)bytes, started);
    }
    return 0;
}

int exercise_host_copies(traind_worker *worker, size_t bytes, struct bandwidth *bandwidth)
{
    int ordinal = worker->devices[TRAIND_PRIMARY].ordinal;
    void *sent, *received, *memory;

    TRY(worker->backend->pinned_alloc(ordinal, bytes, &sent, last_error()));
    TRY(worker->backend->pinned_alloc(ordinal, bytes, &received, last_error()));
    TRY(traind_alloc(worker, TRAIND_PRIMARY, bytes, &memory));
    fill(sent, bytes, 2);
    TRY(timed_copy(worker, memory, sent, bytes, COPY_TO_DEVICE, &bandwidth->to_gpu));
    TRY(timed_copy(worker, received, memory, bytes, COPY_TO_HOST, &bandwidth->from_gpu));
    if (memcmp(sent, received, bytes) != 0)
        return error_set(last_error(), EBADMSG,
                         "bytes that were copied to it and back changed; do not train on it, and "
                         "have it reseated or replaced");
    return 0;
}

static int peer_copy(traind_worker *worker, int to, int from, size_t bytes, int64_t *best)
{
    CLEANUP(free_pointer) uint32_t *sent = xcalloc(1, bytes);
    CLEANUP(free_pointer) uint32_t *received = xcalloc(1, bytes);
    void *source, *target;

    fill(sent, bytes, (uint32_t)(from * TRAIND_MAX_DEVICES + to));
    TRY(traind_alloc(worker, from, bytes, &source));
    TRY(traind_alloc(worker, to, bytes, &target));
    TRY(traind_copy_to_device(worker, from, source, sent, bytes));
    for (int i = 0; i < TRIES; i++) {
        int64_t started = clock_steady_ns();
        TRY(traind_copy_between(worker, to, target, from, source, bytes));
        keep_best(best, (double)bytes, started);
    }
    TRY(traind_copy_to_host(worker, to, received, target, bytes));
    /* One probe tries every pair, and both devices have just answered. */
    traind_free(worker, from, source);
    traind_free(worker, to, target);
    if (memcmp(sent, received, bytes) != 0)
        return error_set(last_error(), EBADMSG,
                         "copies between them arrive damaged; turn off PCIe ACS or set the IOMMU "
                         "to pass-through, and until then train with NCCL_P2P_DISABLE=1");
    return 0;
}

int exercise_peer_copies(traind_worker *worker, int first, int second, size_t bytes,
                         struct bandwidth *bandwidth)
{
    int64_t there = 0, back = 0;
    TRY(peer_copy(worker, second, first, bytes, &there));
    TRY(peer_copy(worker, first, second, bytes, &back));
    bandwidth->peer = there < back ? there : back;
    return 0;
}

static int all_reduce(traind_worker *worker, void *const buffers[], size_t count)
{
    TRY(traind_all_reduce(worker, buffers, count, TRAIND_UINT32, TRAIND_SUM));
    for (int i = 0; i < worker->device_count; i++)
        TRY(traind_synchronize(worker, i));
    return 0;
}

int exercise_all_reduce(traind_worker *worker, size_t bytes, struct bandwidth *bandwidth)
{
    CLEANUP(free_pointer) uint32_t *words = xcalloc(1, bytes);
    size_t count = bytes / sizeof *words;
    int devices = worker->device_count;
    uint64_t members = (uint64_t)worker->world_size * devices;
    void *buffers[TRAIND_MAX_DEVICES];

    for (int i = 0; i < devices; i++) {
        fill(words, bytes, (uint32_t)(worker->rank * devices + i));
        TRY(traind_alloc(worker, i, bytes, &buffers[i]));
        TRY(traind_copy_to_device(worker, i, buffers[i], words, bytes));
    }
    TRY(all_reduce(worker, buffers, count));
    for (int i = 0; i < devices; i++) {
        TRY(traind_copy_to_host(worker, i, words, buffers[i], bytes));
        for (size_t at = 0; at < count; at++)
            if (words[at] != pattern(at * members + members * (members - 1) / 2))
                return error_set(last_error(), EBADMSG, "the all-reduce gave wrong sums");
    }
    /* Bus bandwidth, as nccl-tests counts it: what each link of a ring carries. */
    double carried = (double)bytes * 2 * (double)(members - 1) / (double)members;
    for (int i = 0; i < TRIES; i++) {
        int64_t started = clock_steady_ns();
        TRY(all_reduce(worker, buffers, count));
        keep_best(&bandwidth->all_reduce, carried, started);
    }
    return 0;
}
