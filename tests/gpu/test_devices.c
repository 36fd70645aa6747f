#include "tests/gpu/gpu.h"
#include "worker/backend/scramble.h"
#include "worker/devices/worker.h"

#include <errno.h>
#include <stdlib.h>

enum {
    WORDS = 100003, /* not a whole number of blocks */
    BYTES = WORDS * sizeof(uint32_t)
};

static uint32_t sent[WORDS], received[WORDS];

static void *filled(traind_worker *worker, int index, uint32_t seed)
{
    void *memory;
    for (uint32_t i = 0; i < WORDS; i++)
        sent[i] = scramble(i + seed, 1);
    assert_ok(traind_alloc(worker, index, BYTES, &memory));
    assert_ok(traind_copy_to_device(worker, index, memory, sent, BYTES));
    return memory;
}

static void every_gpu_keeps_and_computes_on_its_bytes(void **state)
{
    (void)state;
    traind_worker *worker = gpu_open(1);
    for (int i = 0; i < traind_device_count(worker); i++) {
        void *memory = filled(worker, i, (uint32_t)i);
        assert_int_equal((uintptr_t)memory % 256, 0);
        assert_ok(worker->backend->scramble_async(traind_device(worker, i).device_id, memory, WORDS,
                                                  7, traind_stream(worker, i), last_error()));
        assert_ok(traind_copy_to_host(worker, i, received, memory, BYTES));
        for (int word = 0; word < WORDS; word++)
            assert_int_equal(received[word], scramble(sent[word], 7));
        traind_free(worker, i, memory);
    }
    traind_close(worker);
}

static void a_copy_between_any_two_gpus_follows_the_work_on_its_source(void **state)
{
    (void)state;
    traind_worker *worker = gpu_open(2);
    int count = traind_device_count(worker);
    for (int pair = 0; pair < count * count; pair++) {
        int from = pair / count, to = pair % count;
        void *target = filled(worker, to, 0), *source = filled(worker, from, (uint32_t)pair + 1);
        assert_ok(worker->backend->scramble_async(traind_device(worker, from).device_id, source,
                                                  WORDS, 3, traind_stream(worker, from),
                                                  last_error()));
        assert_ok(traind_copy_between(worker, to, target, from, source, BYTES));
        assert_ok(traind_copy_to_host(worker, to, received, target, BYTES));
        for (int word = 0; word < WORDS; word++)
            assert_int_equal(received[word], scramble(sent[word], 3));
        traind_free(worker, from, source);
        traind_free(worker, to, target);
    }
    traind_close(worker);
}

static void an_event_orders_a_side_stream_before_the_compute_stream(void **state)
{
    (void)state;
    traind_worker *worker = gpu_open(1);
    const struct backend *backend = worker->backend;
    struct error *err = last_error();
    int device = traind_device(worker, TRAIND_PRIMARY).device_id;
    struct backend_stream *side;
    struct backend_event *copied;
    void *pinned, *memory = filled(worker, TRAIND_PRIMARY, 0);

    assert_ok(backend->stream_create(device, STREAM_SIDE, &side, err));
    assert_ok(backend->event_create(device, &copied, err));
    assert_ok(backend->event_synchronize(device, copied, err));
    assert_ok(backend->pinned_alloc(device, BYTES, &pinned, err));
    memset(pinned, 0x5a, BYTES);
    assert_ok(backend->copy_async(device, memory, pinned, BYTES, COPY_TO_DEVICE, side, err));
    assert_ok(backend->event_record(device, copied, side, err));
    assert_ok(backend->stream_wait(device, traind_stream(worker, TRAIND_PRIMARY), copied, err));
    assert_ok(traind_copy_to_host(worker, TRAIND_PRIMARY, received, memory, BYTES));
    assert_memory_equal(received, pinned, BYTES);

    backend->pinned_free(device, pinned);
    backend->event_destroy(device, copied);
    backend->stream_destroy(device, side);
    traind_free(worker, TRAIND_PRIMARY, memory);
    traind_close(worker);
}

static void running_out_of_memory_leaves_the_gpu_usable(void **state)
{
    (void)state;
    traind_worker *worker = gpu_open(1);
    void *memory;
    assert_int_equal(traind_alloc(worker, TRAIND_PRIMARY, 1ULL << 46, &memory), -ENOMEM);
    assert_contains(traind_last_error(), "out of memory");
    assert_null(memory);
    traind_free(worker, TRAIND_PRIMARY, filled(worker, TRAIND_PRIMARY, 0));
    traind_close(worker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_gpu_keeps_and_computes_on_its_bytes),
        cmocka_unit_test(a_copy_between_any_two_gpus_follows_the_work_on_its_source),
        cmocka_unit_test(an_event_orders_a_side_stream_before_the_compute_stream),
        cmocka_unit_test(running_out_of_memory_leaves_the_gpu_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
