/* test_loader.c - prefetching, the life of a batch, and options, on the host. */
#include "tests/unit/data/fixture.h"
#include "tests/unit/devices/environment.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

TEST(prefetching_over_none_one_and_five_batches_gives_just_those)
{
    static const int counts[] = {0, 1, 5};

    for (size_t i = 0; i < COUNT_OF(counts); i++)
        for (int mode = TRAIND_TRAIN; mode <= TRAIND_EVALUATE_PADDED; mode++) {
            traind_loader *loader =
                loader_of(NULL, numbers("id", 0, 2 * counts[i]),
                          OPTIONS(.global_batch_size = 2, .prefetch = 3, .mode = mode));
            for (int pass = 0; pass < 2; pass++) {
                struct ids seen = {0};
                assert_int_equal(take_steps(loader, WHOLE_EPOCH, "id", &seen), counts[i]);
                assert_each_once(&seen, 2 * counts[i]);
            }
            traind_loader_close(loader);
        }
}

static int fail_on_five(void *broken, const traind_sample *sample, void *const *fields)
{
    return sample->index == 5 && *(atomic_bool *)broken ? -ENOKEY
                                                        : tell_sample(NULL, sample, fields);
}

TEST(a_failure_in_the_third_batch_comes_after_two_good_ones_and_loses_nothing)
{
    for (int threads = -1; threads <= 3; threads += 2) {
        atomic_bool broken = true;
        traind_loader *loader =
            loader_of(NULL, callback(10, fail_on_five, &broken),
                      OPTIONS(.global_batch_size = 2, .prefetch = 4, .threads = threads));
        traind_batch *batch = NULL;
        struct ids seen = {0};

        assert_int_equal(take_steps(loader, 2, "id", &seen), 2);
        assert_int_equal(traind_loader_next(loader, &batch), -ENOKEY);
        assert_contains(traind_last_error(), "on sample 5 in epoch 0");
        assert_null(batch);
        broken = false;
        assert_int_equal(take_steps(loader, WHOLE_EPOCH, "id", &seen), 3);
        assert_each_once(&seen, 10);
        traind_loader_close(loader);
    }
}

static int count_reads(void *reads, const traind_sample *sample, void *const *fields)
{
    ++*(atomic_int *)reads;
    return tell_sample(NULL, sample, fields);
}

TEST(batches_are_made_ahead_as_far_as_asked)
{
    atomic_int reads = 0;
    traind_loader *loader = loader_of(NULL, callback(100, count_reads, &reads),
                                      OPTIONS(.global_batch_size = 2, .prefetch = 2));
    struct ids seen = {0};

    take_steps(loader, 1, "id", &seen);
    while (reads < 6)
        usleep(1000);
    traind_loader_close(loader);
    assert_int_equal(reads, 6);
}

TEST(held_batches_are_never_overwritten_and_outlive_the_loader)
{
    traind_loader *loader =
        loader_of(NULL, numbers("id", 0, 200), OPTIONS(.global_batch_size = 4, .prefetch = 2));
    traind_batch *held[50] = {0};
    struct ids seen = {0};

    for (size_t i = 0; i < COUNT_OF(held); i++)
        assert_int_equal(traind_loader_next(loader, &held[i]), 1);
    traind_loader_close(loader);
    for (size_t i = 0; i < COUNT_OF(held); i++) {
        append_rows(&seen, held[i], "id");
        traind_batch_release(held[i]);
    }
    assert_each_once(&seen, 200);
}

static void *delete_tensor(void *tensor)
{
    ((DLManagedTensor *)tensor)->deleter(tensor);
    return NULL;
}

TEST(a_tensor_describes_its_field_and_keeps_it_until_any_thread_deletes_it)
{
    uint16_t halves[5][2][3];
    traind_source *source;
    DLManagedTensor *tensors[2];
    traind_batch_info info;
    pthread_t thread;

    for (int i = 0; i < 30; i++)
        halves[i / 6][i / 3 % 2][i % 3] = (uint16_t)i;
    assert_ok(
        traind_source_array(&(traind_field){"x", TRAIND_BFLOAT16, 2, {2, 3}}, halves, 5, &source));
    traind_loader *loader =
        loader_of(NULL, zip_of(source, numbers("id", 0, 5)), OPTIONS(.global_batch_size = 4));
    assert_refused(traind_loader_next_dlpack(loader, tensors, 1, NULL, 0), "a batch has 2");
    assert_int_equal(traind_loader_next_dlpack(loader, tensors, 2, &info, sizeof info), 1);
    assert_int_equal(info.rows, 4);
    delete_tensor(tensors[1]);
    for (int epoch = 0; epoch < 30; epoch++)
        epoch_of(loader);
    traind_loader_close(loader);

    const DLTensor *x = &tensors[0]->dl_tensor;
    assert_int_equal(x->device.device_type, kDLCPU);
    assert_int_equal(x->dtype.code, kDLBfloat);
    assert_int_equal(x->ndim, 3);
    assert_memory_equal(x->shape, ((int64_t[]){4, 2, 3}), 3 * sizeof(int64_t));
    assert_memory_equal(x->strides, ((int64_t[]){6, 3, 1}), 3 * sizeof(int64_t));
    assert_int_equal((uintptr_t)x->data % 256, 0);
    assert_memory_equal(x->data, halves, 4 * sizeof halves[0]);
    assert_int_equal(pthread_create(&thread, NULL, delete_tensor, tensors[0]), 0);
    pthread_join(thread, NULL);
}

TEST(simulated_devices_get_their_share_or_their_copy_of_the_workers_rows)
{
    traind_worker *worker;

    environment("RANK=1 WORLD_SIZE=2 LOCAL_RANK=0 TRAIND_SIMULATED=1 TRAIND_DEVICES=0,1,2");
    assert_ok(traind_open(NULL, &worker));
    for (int to = TRAIND_SPLIT; to <= TRAIND_REPLICATE; to++) {
        traind_loader *loader = loader_of(worker, numbers("id", 0, 14),
                                          OPTIONS(.global_batch_size = 14, .destination = to));
        traind_batch *batch = NULL;
        int64_t next = 7, rows;

        assert_int_equal(traind_loader_next(loader, &batch), 1);
        for (int part = 0; part < 3; part++) {
            const int64_t *ids = traind_batch_data(batch, part, "id");
            assert_ok(traind_batch_part(batch, part, &rows, NULL));
            assert_int_equal(rows, to == TRAIND_REPLICATE ? 7 : 2 + (part == 0));
            next = to == TRAIND_REPLICATE ? 7 : next;
            for (int row = 0; row < rows; row++)
                assert_int_equal(ids[row], next++);
        }
        assert_null(traind_batch_data(batch, 3, "id"));
        assert_contains(traind_last_error(), "no part 3");
        assert_null(traind_batch_data(batch, 0, "Id"));
        assert_contains(traind_last_error(), "no field 'Id'");
        traind_batch_release(batch);
        traind_loader_close(loader);
    }
    traind_close(worker);
}

TEST(a_forked_child_gets_an_error_and_not_a_hang)
{
    traind_loader *loader = loader_of(NULL, numbers("id", 0, 8), OPTIONS(.global_batch_size = 2));
    traind_batch *batch = NULL;
    int status;
    pid_t child = fork();

    if (child == 0)
        _exit(traind_loader_next(loader, &batch) >= 0 || !strstr(traind_last_error(), "fork"));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(epoch_of(loader).count, 8);
    traind_loader_close(loader);
}

TEST(bad_options_are_refused_by_name)
{
    const struct {
        traind_loader_options *options;
        const char *words;
    } cases[] = {
        {NULL, "global_batch_size is 0"},
        {&(traind_loader_options){.global_batch_size = 1}, "TRAIND_LOADER_OPTIONS"},
        {OPTIONS(.global_batch_size = 1, .rank = 1), "set both or neither"},
        {OPTIONS(.global_batch_size = 1, .rank = 2, .world_size = 2), "rank is 2; use 0 to 1"},
        {OPTIONS(.global_batch_size = 1, .mode = 4), "mode is 4"},
        {OPTIONS(.global_batch_size = 1, .destination = -1), "destination is -1"},
        {OPTIONS(.global_batch_size = 1, .threads = 257), "threads is 257"},
        {OPTIONS(.global_batch_size = 1, .prefetch = -1), "prefetch is -1"},
        {OPTIONS(.global_batch_size = 1, .mask_field = "id"), "two fields are named 'id'"},
        {OPTIONS(.global_batch_size = 9, .mode = TRAIND_TRAIN_DROP_LAST), "no training step of 9"},
        {OPTIONS(.global_batch_size = 1LL << 40, .mode = TRAIND_EVALUATE_PADDED), "limit of 1T"},
    };
    traind_source *source = numbers("id", 0, 8);

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        traind_loader *loader;
        assert_refused(traind_loader_open(NULL, source, cases[i].options, &loader), cases[i].words);
        assert_null(loader);
    }
    traind_source_close(source);
}

TEST(bad_fields_are_refused_by_name)
{
    const struct {
        traind_field field;
        const char *words;
    } cases[] = {
        {{"", TRAIND_INT8, 0, {0}}, "no name"},
        {{"x", {0}, 0, {0}}, "0 bits"},
        {{"x", TRAIND_INT8, 9, {0}}, "9 dimensions"},
        {{"x", TRAIND_INT8, 2, {1, -1}}, "dimension 1 of field 'x' is -1"},
        {{"x", TRAIND_INT8, 2, {1LL << 32, 1LL << 32}}, "limit of 1T"},
        {{"x", TRAIND_INT8, 0, {0}}, "is NULL"},
    };
    traind_source *source;

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(traind_source_array(&cases[i].field, NULL, 1, &source), cases[i].words);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefetching_over_none_one_and_five_batches_gives_just_those),
        cmocka_unit_test(a_failure_in_the_third_batch_comes_after_two_good_ones_and_loses_nothing),
        cmocka_unit_test(batches_are_made_ahead_as_far_as_asked),
        cmocka_unit_test(held_batches_are_never_overwritten_and_outlive_the_loader),
        cmocka_unit_test(a_tensor_describes_its_field_and_keeps_it_until_any_thread_deletes_it),
        cmocka_unit_test(simulated_devices_get_their_share_or_their_copy_of_the_workers_rows),
        cmocka_unit_test(a_forked_child_gets_an_error_and_not_a_hang),
        cmocka_unit_test(bad_options_are_refused_by_name),
        cmocka_unit_test(bad_fields_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
