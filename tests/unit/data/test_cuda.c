/* test_cuda.c - the loader on the CUDA backend, against the strict double.
 *
 * An argument picks the tests to run, by name.
 */
#include "tests/gpu/delivery.h"
#include "tests/unit/data/fixture.h"
#include "tests/unit/devices/environment.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* Local rank 1 of two workers that have two GPUs each. */
static traind_worker *open_worker(void)
{
    traind_worker *worker;

    environment("RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 TRAIND_DEVICES=1,3");
    assert_ok(traind_open(NULL, &worker));
    return worker;
}

static void close_worker(traind_worker *worker)
{
    traind_close(worker);
    assert_int_equal(cuda_double_state().live, 0);
    assert_int_equal(cuda_double_state().misuses, 0);
}

static int64_t first_id(traind_worker *worker, const traind_batch *batch)
{
    int64_t id;

    assert_ok(traind_copy_to_host(worker, 0, &id, traind_batch_data(batch, 0, "id"), sizeof id));
    return id;
}

TEST(every_byte_of_every_batch_reaches_the_primary)
{
    traind_worker *worker = open_worker();

    for (int threads = -1; threads <= 3; threads += 2)
        assert_delivers(worker, TRAIND_TO_PRIMARY, threads, 0);
    close_worker(worker);
}

TEST(split_and_replicated_batches_are_copied_from_pinned_memory_only)
{
    traind_worker *worker = open_worker();

    for (int to = TRAIND_SPLIT; to <= TRAIND_REPLICATE; to++) {
        struct delivery run = {worker, to, 2, .samples = 64, .epochs = 2};
        long before = cuda_double_state().pageable_copies;

        delivery_prepare(&run);
        assert_ok(delivery_run(&run));
        assert_int_equal(cuda_double_state().pageable_copies, before);
        delivery_finish(&run, true);
    }
    close_worker(worker);
}

static void *iterate(void *run)
{
    return delivery_run(run) == 0 ? run : NULL;
}

TEST(a_new_thread_gets_batches_on_the_primary_and_opens_no_other_context)
{
    struct delivery run = {open_worker(), TRAIND_TO_PRIMARY, 2, .samples = 50, .epochs = 1};
    pthread_t thread;
    void *succeeded;

    delivery_prepare(&run);
    assert_int_equal(pthread_create(&thread, NULL, iterate, &run), 0);
    pthread_join(thread, &succeeded);
    assert_non_null(succeeded);
    delivery_finish(&run, true);
    assert_int_equal(traind_device(run.worker, TRAIND_PRIMARY).device_id, 1);
    assert_int_equal(cuda_double_state().contexts, 1 << 1 | 1 << 3);
    close_worker(run.worker);
}

TEST(batches_can_be_ordered_on_a_stream_of_the_programs_own)
{
    traind_worker *worker = open_worker();
    traind_loader *loader =
        loader_of(worker, numbers("id", 0, 40), OPTIONS(.global_batch_size = 2, .prefetch = 2));
    struct backend_stream *stream;
    traind_batch *batch = NULL;
    int64_t *ids;
    int steps = 0;

    assert_ok(worker->backend->stream_create(1, STREAM_SIDE, &stream, last_error()));
    assert_ok(worker->backend->pinned_alloc(1, 20 * sizeof *ids, (void **)&ids, last_error()));
    assert_ok(traind_loader_set_stream(loader, 0, stream));
    while (traind_loader_next(loader, &batch) > 0)
        assert_ok(worker->backend->copy_async(1, &ids[steps++], traind_batch_data(batch, 0, "id"),
                                              sizeof *ids, COPY_TO_HOST, stream, last_error()));
    assert_ok(worker->backend->stream_synchronize(1, stream, last_error()));
    assert_int_equal(steps, 20);
    for (int i = 0; i < steps; i++)
        assert_int_equal(ids[i], 2 * i + 1);
    traind_loader_close(loader);
    worker->backend->pinned_free(1, ids);
    worker->backend->stream_destroy(1, stream);
    close_worker(worker);
}

TEST(held_batches_stay_on_the_gpu_and_may_be_released_after_the_worker_is_closed)
{
    traind_worker *worker = open_worker();
    traind_loader *loader =
        loader_of(worker, numbers("id", 0, 40), OPTIONS(.global_batch_size = 2, .prefetch = 2));
    traind_batch *held[20] = {0};

    for (int i = 0; i < 20; i++)
        assert_int_equal(traind_loader_next(loader, &held[i]), 1);
    traind_loader_close(loader);
    for (int i = 0; i < 20; i++)
        assert_int_equal(first_id(worker, held[i]), 2 * i + 1);
    traind_close(worker);
    for (int i = 0; i < 20; i++)
        traind_batch_release(held[i]);
    close_worker(NULL);
}

TEST(a_loader_for_the_host_leaves_the_gpus_alone)
{
    traind_worker *worker = open_worker();
    long calls = cuda_double_state().calls;
    traind_loader *loader =
        loader_of(worker, numbers("id", 0, 4),
                  OPTIONS(.global_batch_size = 2, .destination = TRAIND_TO_HOST));
    struct ids seen = epoch_of(loader);

    assert_true(same_ids(&seen, &(struct ids){2, {1, 3}}));
    traind_loader_close(loader);
    assert_int_equal(cuda_double_state().calls, calls);
    close_worker(worker);
}

/* A call that fails in a release, or for a batch that is never taken, is not told: then every
 * byte must still be right. */
TEST(failing_each_cuda_call_in_turn_gives_a_clear_error_no_leak_and_no_hang)
{
    for (int threads = -1; threads <= 2; threads += 3) {
        int calls = 0, errors = 0;

        for (bool reached = true; reached; calls += reached) {
            struct delivery run = {open_worker(), TRAIND_SPLIT, threads, .samples = 36,
                                   .epochs = 1};

            alarm(120);
            delivery_prepare(&run);
            cuda_double_fail(calls + 1);
            int result = delivery_run(&run);
            reached = cuda_double_state().failed;
            cuda_double_fail(0);
            if (result < 0) {
                assert_true(reached);
                assert_contains(traind_last_error(), "cannot ");
                assert_contains(traind_last_error(), "cuda:");
                errors++;
            }
            delivery_finish(&run, result == 0);
            close_worker(run.worker);
        }
        alarm(0);
        assert_true(errors > calls / 2);
        print_message("%d calls failed in turn, %d with an error\n", calls, errors);
    }
}

TEST(the_loop_can_go_on_after_any_failed_call_and_misses_no_sample)
{
    for (int nth = 1; nth <= 20; nth++) {
        traind_worker *worker = open_worker();
        traind_loader *loader =
            loader_of(worker, numbers("id", 0, 24), OPTIONS(.global_batch_size = 2, .threads = -1));
        traind_batch *batch = NULL;
        int errors = 0;

        for (int step = 0; step < 12; step++) {
            cuda_double_fail(step == 4 ? nth : 0);
            if (traind_loader_next(loader, &batch) < 0) {
                errors++;
                assert_int_equal(traind_loader_next(loader, &batch), 1);
            }
            bool failed = cuda_double_state().failed;
            cuda_double_fail(0);
            assert_true(step != 4 || errors == failed);
            assert_int_equal(first_id(worker, batch), 2 * step + 1);
        }
        traind_batch_release(batch);
        traind_loader_close(loader);
        close_worker(worker);
    }
}

static atomic_bool aborted;

static bool until_aborted(void *argument)
{
    (void)argument;
    return aborted;
}

static int abort_collective(traind_worker *worker, int index, struct error *err)
{
    (void)worker;
    (void)index;
    aborted = true;
    return error_set(err, ETIMEDOUT, "rank 0 is gone");
}

TEST(a_stream_stuck_behind_a_dead_rank_gives_an_error_and_not_a_hang)
{
    for (int threads = -1; threads <= 1; threads += 2) {
        traind_worker *worker = open_worker();
        traind_loader *loader =
            loader_of(worker, numbers("id", 0, 400),
                      OPTIONS(.global_batch_size = 2, .prefetch = 2, .threads = threads));
        traind_batch *batch = NULL;
        int result;

        aborted = false;
        worker->wait_for_stream = abort_collective;
        assert_true(cuda_double_enqueue(traind_stream(worker, 0), until_aborted, NULL));
        alarm(120);
        while ((result = traind_loader_next(loader, &batch)) > 0)
            continue;
        assert_int_equal(result, -ETIMEDOUT);
        assert_contains(traind_last_error(), "rank 0 is gone");
        traind_loader_close(loader);
        alarm(0);
        close_worker(worker);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_of_every_batch_reaches_the_primary),
        cmocka_unit_test(split_and_replicated_batches_are_copied_from_pinned_memory_only),
        cmocka_unit_test(a_new_thread_gets_batches_on_the_primary_and_opens_no_other_context),
        cmocka_unit_test(batches_can_be_ordered_on_a_stream_of_the_programs_own),
        cmocka_unit_test(
            held_batches_stay_on_the_gpu_and_may_be_released_after_the_worker_is_closed),
        cmocka_unit_test(a_loader_for_the_host_leaves_the_gpus_alone),
        cmocka_unit_test(failing_each_cuda_call_in_turn_gives_a_clear_error_no_leak_and_no_hang),
        cmocka_unit_test(the_loop_can_go_on_after_any_failed_call_and_misses_no_sample),
        cmocka_unit_test(a_stream_stuck_behind_a_dead_rank_gives_an_error_and_not_a_hang),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
