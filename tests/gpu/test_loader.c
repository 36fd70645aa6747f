/* test_loader.c - batches arrive whole while the GPU lags behind the loader. */
#include "tests/gpu/delivery.h"

enum {
    WORK = 50000 /* on a GPU, several times as long as a batch takes to make */
};

static void deliver(int gpus, traind_destination destination)
{
    traind_worker *worker = gpu_open(gpus);

    for (int threads = -1; threads <= 3; threads += 2)
        assert_delivers(worker, destination, threads, WORK);
    traind_close(worker);
}

static void every_byte_reaches_a_busy_primary(void **state)
{
    (void)state;
    deliver(1, TRAIND_TO_PRIMARY);
}

static void a_split_batch_reaches_busy_peers(void **state)
{
    (void)state;
    deliver(2, TRAIND_SPLIT);
}

static void a_replicated_batch_reaches_busy_peers(void **state)
{
    (void)state;
    deliver(2, TRAIND_REPLICATE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_reaches_a_busy_primary),
        cmocka_unit_test(a_split_batch_reaches_busy_peers),
        cmocka_unit_test(a_replicated_batch_reaches_busy_peers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
