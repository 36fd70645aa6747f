/* test_compose.c - sources made of sources, and loaders made of loaders. */
#include "tests/unit/data/fixture.h"

static traind_loader *wrap(traind_loader *inner, const traind_loader_options *options)
{
    traind_source *source;

    assert_ok(traind_loader_source(inner, &source));
    return loader_of(NULL, source, options);
}

TEST(concatenation_gives_the_children_one_after_another)
{
    traind_source *source =
        concat_of(concat_of(numbers("id", 0, 3), numbers("id", 99, 0)), numbers("id", 3, 8));
    traind_loader *loader = loader_of(NULL, source, OPTIONS(.global_batch_size = 4));
    struct ids seen = epoch_of(loader);

    assert_int_equal(seen.count, 11);
    for (int i = 0; i < seen.count; i++)
        assert_int_equal(seen.at[i], i);
    traind_loader_close(loader);
}

static traind_source *nested(const char *name)
{
    return mix_of(SOURCES(shuffle_of(numbers(name, 0, 30), 5),
                          concat_of(numbers(name, 30, 7), numbers(name, 37, 70))),
                  (double[]){1, 2}, 2, 90);
}

TEST(zipped_fields_stay_together_through_every_shuffle)
{
    traind_loader *loader = loader_of(NULL, zip_of(nested("id"), nested("label")),
                                      OPTIONS(.global_batch_size = 70, .shuffle = 1));
    struct ids ids = {0}, labels = {0};

    for (traind_batch *batch = NULL; traind_loader_next(loader, &batch) > 0;) {
        append_rows(&ids, batch, "id");
        append_rows(&labels, batch, "label");
    }
    assert_int_equal(ids.count, 90);
    assert_true(same_ids(&ids, &labels));
    traind_loader_close(loader);
}

TEST(a_mix_keeps_its_weights_and_uses_up_a_child_before_repeating_it)
{
    for (int shuffle = 0; shuffle <= 1; shuffle++) {
        traind_source *mix =
            mix_of(SOURCES(numbers("id", 0, 90), numbers("id", 90, 5)), (double[]){3, 1}, 2, 40);
        traind_loader *loader =
            loader_of(NULL, mix, OPTIONS(.global_batch_size = 8, .shuffle = shuffle));
        struct ids seen = {0};

        for (int epoch = 0; epoch < 3; epoch++)
            assert_int_equal(take_steps(loader, WHOLE_EPOCH, "id", &seen), 5);
        for (int id = 0; id < 95; id++)
            assert_int_equal(occurrences(&seen, id), id < 90 ? 1 : 6);
        for (int i = 0; !shuffle && i < seen.count; i += 4)
            assert_int_equal((seen.at[i] >= 90) + (seen.at[i + 1] >= 90) + (seen.at[i + 2] >= 90) +
                                 (seen.at[i + 3] >= 90),
                             1);
        traind_loader_close(loader);
    }
}

TEST(samples_of_weight_zero_never_appear)
{
    int64_t even[50], odd[50];

    for (int i = 0; i < 50; i++) {
        even[i] = 2 * i;
        odd[i] = 2 * i + 1;
    }
    traind_source *mix = mix_of(SOURCES(select_of(numbers("id", 0, 100), odd, 50),
                                        select_of(numbers("id", 0, 100), even, 50),
                                        select_of(numbers("id", 0, 100), odd, 50)),
                                (double[]){0, 1, 0}, 3, 100);
    struct world world = world_open(mix, 3, OPTIONS(.global_batch_size = 9, .shuffle = 1));
    struct ids seen = world_epoch(&world, "id");

    for (int id = 0; id < 100; id++)
        assert_int_equal(occurrences(&seen, id), id % 2 ? 0 : 2);
    world_close(&world);
    traind_source_close(mix);
}

TEST(batches_in_an_order_of_the_users_own_stay_whole)
{
    const int64_t batches[4][3] = {{9, 2, 4}, {7, 7, 0}, {1, 8, 3}, {5, 6, 2}};
    traind_source *source = select_of(numbers("id", 0, 10), (const int64_t *)batches, 12);
    struct world world = world_open(source, 2, OPTIONS(.global_batch_size = 6));

    for (int i = 0; i < 4; i++) {
        struct ids seen = {0};
        take_steps(world.ranks[i % 2], 1, "id", &seen);
        assert_int_equal(seen.count, 3);
        assert_memory_equal(seen.at, batches[i], sizeof batches[i]);
    }
    world_close(&world);
    traind_source_close(source);
}

TEST(the_epoch_reaches_a_child_a_thousand_levels_down)
{
    traind_source *source = shuffle_of(numbers("id", 0, 50), 9), *deeper;
    int levels = 1;

    for (; levels < 999; levels++)
        source = concat_of(source, numbers("id", 0, 0));
    traind_loader *loader = loader_of(NULL, source, OPTIONS(.global_batch_size = 50));
    for (int epoch = 0; epoch < 2; epoch++) {
        struct ids seen = epoch_of(loader), expected = {.count = 50};
        assert_ok(traind_order(50, 9, epoch, 0, 50, expected.at));
        assert_true(same_ids(&seen, &expected));
    }
    assert_ok(traind_loader_source(loader, &source));
    assert_refused(traind_source_zip(&source, 1, &deeper), "limit of 1000 levels");
    traind_source_close(source);
    traind_loader_close(loader);
}

TEST(wrapping_a_loader_twice_neither_shares_nor_shuffles_again)
{
    for (int shuffle_again = 0; shuffle_again <= 1; shuffle_again++) {
        traind_loader_options *options =
            OPTIONS(.global_batch_size = 20, .shuffle = 1, .seed = 7, .rank = 2, .world_size = 4);
        traind_loader *inner = loader_of(NULL, callback(100, tell_sample, NULL), options);
        struct ids skipped = {0};

        take_steps(inner, 2, "id", &skipped);
        options->shuffle = shuffle_again;
        traind_loader *once = wrap(inner, options), *twice = wrap(once, options);
        assert_int_equal(traind_loader_steps(twice), 5);
        for (int epoch = 0; epoch < 3; epoch++) {
            struct ids expected = {0}, seen = {0};
            take_steps(inner, WHOLE_EPOCH, epoch < 2 ? "id" : "seed", &expected);
            take_steps(twice, WHOLE_EPOCH, epoch < 2 ? "id" : "seed", &seen);
            assert_int_equal(seen.count, epoch ? 25 : 15);
            assert_true(same_ids(&seen, &expected));
        }
        traind_loader_close(inner);
        traind_loader_close(once);
        traind_loader_close(twice);
    }
}

TEST(loaders_compose_and_each_keeps_its_own_order)
{
    traind_source *parts[2];

    for (int i = 0; i < 2; i++) {
        traind_loader *loader = loader_of(
            NULL, numbers("id", 20 * i, 20),
            OPTIONS(.global_batch_size = 4, .shuffle = 1, .seed = i, .rank = 1, .world_size = 2));
        assert_ok(traind_loader_source(loader, &parts[i]));
        traind_loader_close(loader);
    }
    traind_loader *both =
        loader_of(NULL, concat_of(parts[0], parts[1]), OPTIONS(.global_batch_size = 7));
    assert_ok(traind_loader_restore(both, &(traind_position){3, 0, 0}));
    struct ids seen = epoch_of(both);
    assert_each_once(&seen, 40);
    for (int i = 0; i < 40; i++) {
        int64_t index;
        assert_ok(traind_order(20, i / 20, 3, i % 20, 1, &index));
        assert_int_equal(seen.at[i], i / 20 * 20 + index);
    }
    traind_loader_close(both);
}

TEST(children_that_do_not_fit_together_are_refused)
{
    traind_source *a = numbers("id", 0, 10), *b = numbers("label", 0, 11), *made;
    traind_source *empty = numbers("id", 0, 0), *shuffled = shuffle_of(numbers("id", 0, 5), 1);

    assert_refused(traind_source_zip(SOURCES(a, b), 2, &made), "10 samples of 'id' with 11");
    assert_refused(traind_source_zip(SOURCES(a, a), 2, &made), "two fields are named 'id'");
    assert_refused(traind_source_concat(SOURCES(a, b), 2, &made), "differs in name");
    assert_refused(traind_source_concat(SOURCES(a, NULL), 2, &made), "child 1 is NULL");
    assert_refused(traind_source_concat(NULL, 0, &made), "no child");
    assert_refused(traind_source_mix(SOURCES(a, a), (double[]){1, -1}, 2, 0, &made), "weight 1");
    assert_refused(traind_source_mix(SOURCES(a, a), (double[]){0, 0}, 2, 0, &made), "add up to 0");
    assert_refused(traind_source_mix(SOURCES(a, a), (double[]){1, 1e-9}, 2, 0, &made), "gets none");
    assert_refused(traind_source_mix(SOURCES(a, empty), (double[]){1, 1}, 2, 0, &made),
                   "child 1 has no sample");
    assert_refused(traind_source_mix(SOURCES(a, a), NULL, 2, 0, &made), "weights are NULL");
    assert_refused(traind_source_select(a, (int64_t[]){0, 10}, 2, &made), "indices[1] is 10");
    assert_refused(traind_source_shuffle(shuffled, 2, &made), "already ordered with seed 1");
    assert_null(made);
    traind_source_close(a);
    traind_source_close(b);
    traind_source_close(empty);
    traind_source_close(shuffled);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(concatenation_gives_the_children_one_after_another),
        cmocka_unit_test(zipped_fields_stay_together_through_every_shuffle),
        cmocka_unit_test(a_mix_keeps_its_weights_and_uses_up_a_child_before_repeating_it),
        cmocka_unit_test(samples_of_weight_zero_never_appear),
        cmocka_unit_test(batches_in_an_order_of_the_users_own_stay_whole),
        cmocka_unit_test(the_epoch_reaches_a_child_a_thousand_levels_down),
        cmocka_unit_test(wrapping_a_loader_twice_neither_shares_nor_shuffles_again),
        cmocka_unit_test(loaders_compose_and_each_keeps_its_own_order),
        cmocka_unit_test(children_that_do_not_fit_together_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
