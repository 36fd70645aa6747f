/* test_order.c - one order, shared among the ranks once, and a position that resumes it. */
#include "tests/unit/data/fixture.h"

#include <sys/resource.h>

static struct ids order_of(int length, uint64_t seed, int64_t epoch, int first)
{
    struct ids ids = {.count = length - first};

    assert_ok(traind_order(length, seed, epoch, first, ids.count, ids.at));
    return ids;
}

TEST(each_epoch_has_its_own_order_which_is_the_same_on_any_number_of_ranks)
{
    traind_source *source = numbers("id", 0, 100);
    struct ids first = order_of(100, 7, 0, 0), second = order_of(100, 7, 1, 0);

    assert_each_once(&first, 100);
    assert_each_once(&second, 100);
    assert_false(same_ids(&first, &second));
    for (int size = 1; size <= 4; size *= 2)
        for (uint64_t seed = 7; seed <= 8; seed++) {
            struct world world = world_open(
                source, size, OPTIONS(.global_batch_size = 8, .shuffle = 1, .seed = seed));
            struct ids seen = world_epoch(&world, "id");
            assert_int_equal(same_ids(&seen, &first), seed == 7);
            seen = world_epoch(&world, "id");
            assert_int_equal(same_ids(&seen, &second), seed == 7);
            world_close(&world);
        }
    traind_source_close(source);
}

/* A position that one release saves must mean the same samples to the next. */
TEST(the_order_and_its_name_never_change)
{
    int64_t small[5], large[2];
    traind_position position;
    traind_loader *loader = loader_of(NULL, numbers("id", 0, 100),
                                      OPTIONS(.global_batch_size = 1, .shuffle = 1, .seed = 7));

    assert_ok(traind_order(100, 7, 1, 0, 5, small));
    assert_ok(traind_order(1000000000, 7, 1, 999999998, 2, large));
    traind_loader_position(loader, &position);
    assert_memory_equal(small, ((int64_t[]){84, 91, 25, 63, 1}), sizeof small);
    assert_memory_equal(large, ((int64_t[]){252214774, 671364484}), sizeof large);
    assert_int_equal(position.order, 7834748580957019);
    traind_loader_close(loader);
}

TEST(every_order_of_four_samples_is_about_as_likely)
{
    enum {
        EXPECTED = 500
    };
    int seen[256] = {0}, orders = 0;
    double chi_square = 0;

    for (int epoch = 0; epoch < 24 * EXPECTED; epoch++) {
        int64_t at[4];
        assert_ok(traind_order(4, 1, epoch, 0, 4, at));
        seen[at[0] << 6 | at[1] << 4 | at[2] << 2 | at[3]]++;
    }
    for (size_t i = 0; i < COUNT_OF(seen); i++) {
        orders += seen[i] > 0;
        chi_square += seen[i] ? (seen[i] - EXPECTED) * (seen[i] - EXPECTED) / (double)EXPECTED : 0;
    }
    assert_int_equal(orders, 24);
    assert_true(chi_square < 49.7); /* 23 degrees of freedom, at 0.001 */
}

TEST(neighbours_in_a_long_order_are_unrelated)
{
    enum {
        LENGTH = 60000,
        CLASSES = 10,
        EXPECTED = LENGTH / CLASSES / CLASSES
    };
    static int64_t order[LENGTH];
    int pairs[CLASSES * CLASSES] = {0};
    double chi_square = 0;

    assert_ok(traind_order(LENGTH, 0, 0, 0, LENGTH, order));
    for (int i = 1; i < LENGTH; i++)
        pairs[order[i - 1] * CLASSES / LENGTH * CLASSES + order[i] * CLASSES / LENGTH]++;
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        chi_square += (pairs[i] - EXPECTED) * (pairs[i] - EXPECTED) / (double)EXPECTED;
    assert_true(chi_square < 126); /* 81 degrees of freedom, at 0.001 */
}

static long peak_kilobytes(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

TEST(a_billion_samples_take_no_memory_each_and_resume_anywhere)
{
    enum {
        BILLION = 1000000000,
        REST = 1000
    };
    long before = peak_kilobytes();
    traind_loader *loader = loader_of(NULL, callback(BILLION, tell_sample, NULL),
                                      OPTIONS(.global_batch_size = 64, .shuffle = 1, .seed = 3));

    assert_ok(traind_loader_restore(loader, &(traind_position){5, BILLION - REST, 0}));
    struct ids seen = epoch_of(loader), expected = order_of(BILLION, 3, 5, BILLION - REST);
    assert_true(same_ids(&seen, &expected));
    assert_int_equal(traind_loader_steps(loader), BILLION / 64);
    assert_in_range(peak_kilobytes() - before, 0, 16 * 1024); /* a bit each would be 119M */
    traind_loader_close(loader);
}

TEST(evaluation_counts_each_sample_once_though_a_rank_has_none)
{
    static const struct {
        int length, steps[4];
    } cases[] = {{10, {2, 2, 1, 1}}, {3, {1, 1, 1, 0}}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        traind_source *source = numbers("id", 0, cases[i].length);
        struct world world =
            world_open(source, 4, OPTIONS(.global_batch_size = 8, .mode = TRAIND_EVALUATE));
        for (int pass = 0; pass < 2; pass++) {
            struct ids seen = world_epoch(&world, "id");
            assert_each_once(&seen, cases[i].length);
            assert_memory_equal(world.steps, cases[i].steps, sizeof cases[i].steps);
        }
        world_close(&world);
        traind_source_close(source);
    }
}

TEST(padded_evaluation_has_one_shape_and_a_mask_that_counts_each_sample_once)
{
    struct ids real = {0};

    for (int rank = 0; rank < 4; rank++) {
        traind_loader *loader =
            loader_of(NULL, numbers("id", 0, 10),
                      OPTIONS(.global_batch_size = 8, .mode = TRAIND_EVALUATE_PADDED, .rank = rank,
                              .world_size = 4, .mask_field = "mask", .index_field = "index"));
        traind_batch *batch = NULL;
        int steps = 0;

        for (; traind_loader_next(loader, &batch) > 0; steps++) {
            const int64_t *ids = traind_batch_data(batch, 0, "id");
            const int64_t *indices = traind_batch_data(batch, 0, "index");
            const bool *mask = traind_batch_data(batch, 0, "mask");

            assert_int_equal(traind_batch_get_info(batch)->rows, 2);
            assert_int_equal(traind_batch_get_info(batch)->global_count, steps ? 2 : 8);
            for (int row = 0; row < 2; row++) {
                assert_int_equal(indices[row], mask[row] ? ids[row] : -1);
                assert_in_range(ids[row], steps * 8, 9);
                if (mask[row])
                    real.at[real.count++] = ids[row];
            }
        }
        assert_int_equal(steps, 2);
        traind_loader_close(loader);
    }
    assert_each_once(&real, 10);
}

TEST(a_position_counts_what_was_taken_and_resumes_on_three_ranks)
{
    traind_source *source = numbers("id", 0, 48);
    traind_loader_options *options = OPTIONS(.global_batch_size = 8, .shuffle = 1, .prefetch = 4);
    struct world world = world_open(source, 2, options);
    struct ids seen = world_epoch(&world, "id");

    for (int step = 0; step < 3; step++)
        assert_true(world_step(&world, "id", &seen));
    options->global_batch_size = 12;
    world_resume(&world, source, 3, options);
    for (int epoch = 1; epoch <= 2; epoch++) {
        struct ids expected = order_of(48, 0, epoch, epoch == 1 ? 24 : 0);
        seen = world_epoch(&world, "id");
        assert_true(same_ids(&seen, &expected));
    }
    world_close(&world);
    traind_source_close(source);
}

TEST(a_position_saved_after_the_last_batch_resumes_with_the_whole_next_epoch)
{
    traind_source *source = numbers("id", 0, 10);
    traind_loader_options *options = OPTIONS(.global_batch_size = 4, .shuffle = 1);
    struct world world = world_open(source, 2, options);
    struct ids seen = {0}, expected = order_of(10, 0, 1, 0);

    for (int step = 0; step < 3; step++)
        assert_true(world_step(&world, "id", &seen));
    world_resume(&world, source, 2, options);
    seen = world_epoch(&world, "id");
    assert_true(same_ids(&seen, &expected));
    world_close(&world);
    traind_source_close(source);
}

TEST(setting_the_epoch_keeps_a_position_just_restored_in_it)
{
    traind_loader *loader =
        loader_of(NULL, numbers("id", 0, 20), OPTIONS(.global_batch_size = 4, .shuffle = 1));

    for (int epoch = 2; epoch <= 3; epoch++) {
        assert_ok(traind_loader_restore(loader, &(traind_position){2, 8, 0}));
        assert_ok(traind_loader_set_epoch(loader, epoch));
        traind_loader_begin(loader);
        struct ids seen = epoch_of(loader), expected = order_of(20, 0, epoch, epoch == 2 ? 8 : 0);
        assert_true(same_ids(&seen, &expected));
    }
    traind_loader_close(loader);
}

TEST(beginning_after_a_pass_was_left_midway_gives_the_next_epoch)
{
    traind_loader *loader =
        loader_of(NULL, numbers("id", 0, 20), OPTIONS(.global_batch_size = 4, .shuffle = 1));

    for (int steps = 1; steps <= 5; steps++) {
        struct ids seen = {0}, expected = order_of(20, 0, steps - 1, 0);
        traind_loader_begin(loader);
        assert_int_equal(take_steps(loader, steps, "id", &seen), steps);
        assert_memory_equal(seen.at, expected.at, seen.count * sizeof *seen.at);
    }
    traind_loader_begin(loader);
    assert_int_equal(epoch_of(loader).count, 20);
    traind_loader_close(loader);
}

TEST(a_position_of_another_order_is_refused)
{
    traind_loader *loaders[] = {
        loader_of(NULL, numbers("id", 0, 20), OPTIONS(.global_batch_size = 4, .shuffle = 1)),
        loader_of(NULL, numbers("id", 0, 21), OPTIONS(.global_batch_size = 4, .shuffle = 1)),
        loader_of(NULL, numbers("id", 0, 20), OPTIONS(.global_batch_size = 4)),
        loader_of(NULL, numbers("id", 0, 20),
                  OPTIONS(.global_batch_size = 4, .shuffle = 1, .seed = 1))};
    traind_position position;

    traind_loader_position(loaders[0], &position);
    for (size_t i = 1; i < COUNT_OF(loaders); i++)
        assert_refused(traind_loader_restore(loaders[i], &position), "another order");
    position.consumed = 21;
    assert_refused(traind_loader_restore(loaders[0], &position), "consumed is 21; use 0 to 20");
    for (size_t i = 0; i < COUNT_OF(loaders); i++)
        traind_loader_close(loaders[i]);
}

TEST(a_stream_of_unknown_length_is_refused_with_the_way_to_share_it)
{
    traind_source *source;

    assert_refused(traind_source_callback(&(traind_field){.name = "id", .dtype = TRAIND_INT64}, 1,
                                          -1, tell_sample, NULL, &source),
                   "give it a count per epoch");
}

TEST(a_callback_gives_each_item_once_on_two_ranks_of_two_threads)
{
    traind_source *source = callback(100, tell_sample, NULL);
    struct world world = world_open(source, 2, OPTIONS(.global_batch_size = 6, .threads = 2));
    struct ids seen = world_epoch(&world, "id");

    assert_each_once(&seen, 100);
    world_close(&world);
    traind_source_close(source);
}

TEST(random_draws_differ_for_every_sample_and_epoch_and_repeat_on_a_rerun)
{
    traind_source *source = callback(40, tell_sample, NULL);
    struct ids runs[3] = {0};

    for (int run = 0; run < 3; run++) {
        struct world world = world_open(
            source, 2 + run, OPTIONS(.global_batch_size = 4, .threads = 2, .seed = run / 2));
        for (int epochs = 0; epochs < 2;)
            epochs += !world_step(&world, "seed", &runs[run]);
        world_close(&world);
    }
    assert_int_equal(runs[0].count, 80);
    assert_true(same_ids(&runs[0], &runs[1]));
    for (int i = 0; i < 80; i++) {
        assert_int_equal(occurrences(&runs[0], runs[0].at[i]), 1);
        assert_int_equal(occurrences(&runs[2], runs[0].at[i]), 0);
    }
    traind_source_close(source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_epoch_has_its_own_order_which_is_the_same_on_any_number_of_ranks),
        cmocka_unit_test(the_order_and_its_name_never_change),
        cmocka_unit_test(every_order_of_four_samples_is_about_as_likely),
        cmocka_unit_test(neighbours_in_a_long_order_are_unrelated),
        cmocka_unit_test(a_billion_samples_take_no_memory_each_and_resume_anywhere),
        cmocka_unit_test(evaluation_counts_each_sample_once_though_a_rank_has_none),
        cmocka_unit_test(padded_evaluation_has_one_shape_and_a_mask_that_counts_each_sample_once),
        cmocka_unit_test(a_position_counts_what_was_taken_and_resumes_on_three_ranks),
        cmocka_unit_test(a_position_saved_after_the_last_batch_resumes_with_the_whole_next_epoch),
        cmocka_unit_test(setting_the_epoch_keeps_a_position_just_restored_in_it),
        cmocka_unit_test(beginning_after_a_pass_was_left_midway_gives_the_next_epoch),
        cmocka_unit_test(a_position_of_another_order_is_refused),
        cmocka_unit_test(a_stream_of_unknown_length_is_refused_with_the_way_to_share_it),
        cmocka_unit_test(a_callback_gives_each_item_once_on_two_ranks_of_two_threads),
        cmocka_unit_test(random_draws_differ_for_every_sample_and_epoch_and_repeat_on_a_rerun),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
