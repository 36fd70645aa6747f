/* test_properties.c - random trees of sources, sizes and stopping points. $SEED replays one. */
#include "tests/unit/data/fixture.h"
#include "worker/data/order.h"

#include <stdlib.h>

enum {
    SEEDS = 3000,
    EPOCHS = 3
};

static uint64_t seed, draws;

static int between(int low, int high)
{
    return low + (int)(hash_pair(seed, draws++) % (uint64_t)(high - low + 1));
}

#define expect(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("SEED=%llu: %s", (unsigned long long)seed, #condition);                       \
    } while (0)

static void for_each_seed(void (*property)(void))
{
    const char *only = getenv("SEED");

    for (int i = 0; i < (only ? 1 : SEEDS); i++) {
        seed = only ? strtoull(only, NULL, 10) : (uint64_t)i;
        draws = 0;
        property();
    }
}

static traind_source *random_leaf(void)
{
    int length = between(1, 40);

    if (between(0, 1))
        return callback(length, tell_sample, NULL);
    traind_source *second;
    static const uint64_t zeros[40];
    assert_ok(traind_source_array(&(traind_field){.name = "seed", .dtype = TRAIND_UINT64}, zeros,
                                  length, &second));
    return zip_of(numbers("id", between(40, 4000), length), second);
}

static traind_source *random_source(int depth)
{
    if (depth == 0)
        return random_leaf();
    traind_source *first = random_source(depth - 1);
    int64_t indices[30];

    switch (between(0, 3)) {
    case 0:
        return concat_of(first, random_source(between(0, depth - 1)));
    case 1: {
        traind_source *children[] = {first, random_source(between(0, depth - 1)), random_leaf()};
        double weights[3];
        for (int i = 0; i < 3; i++)
            weights[i] = between(i == 0, 4);
        return mix_of(children, weights, 3, between(12, 60));
    }
    case 2:
        return shuffle_of(first, 0);
    default:
        for (size_t i = 0; i < COUNT_OF(indices); i++)
            indices[i] = between(0, (int)traind_source_length(first) - 1);
        return select_of(first, indices, between(1, COUNT_OF(indices)));
    }
}

static void choose_batch(traind_loader_options *options, int64_t length)
{
    options->global_batch_size =
        between(1, options->mode == TRAIND_TRAIN_DROP_LAST ? (int)length : 24);
}

static int64_t epoch_reached(const struct world *world)
{
    traind_position position;

    traind_loader_position(world->ranks[0], &position);
    return position.epoch;
}

static void resuming_is_exact(void)
{
    traind_source *source = random_source(between(0, 4));
    int64_t length = traind_source_length(source);
    traind_loader_options *options = OPTIONS(.threads = -1);
    const char *field = between(0, 3) ? "id" : "seed";
    struct ids unbroken = {0}, broken = {0};

    options->shuffle = between(0, 1);
    options->mode = between(TRAIND_TRAIN, TRAIND_EVALUATE_PADDED);
    choose_batch(options, length);
    struct world world = world_open(source, 1, options);
    while (epoch_reached(&world) < EPOCHS)
        world_step(&world, field, &unbroken);
    world_close(&world);
    bool drops = options->mode == TRAIND_TRAIN_DROP_LAST;
    expect(unbroken.count == EPOCHS * (length - (drops ? length % options->global_batch_size : 0)));

    world = world_open(source, between(1, 8), options);
    for (int steps = between(0, 12); epoch_reached(&world) < EPOCHS; steps--) {
        if (steps == 0) {
            steps = between(1, 30);
            options->threads = between(0, 3) ? -1 : between(1, 3);
            options->prefetch = between(0, 4);
            if (!drops) /* else the batch size decides what is left out */
                choose_batch(options, length);
            world_resume(&world, source, between(1, 8), options);
        }
        world_step(&world, field, &broken);
    }
    expect(same_ids(&broken, &unbroken));
    world_close(&world);
    traind_source_close(source);
}

TEST(resuming_at_another_world_size_gives_the_samples_of_an_unbroken_run)
{
    for_each_seed(resuming_is_exact);
}

static void steps_are_fair(void)
{
    int length = between(1, 200);
    traind_source *source = numbers("id", 0, length);
    traind_loader_options *options = OPTIONS(.threads = -1, .shuffle = 1, .seed = seed);

    options->mode = between(TRAIND_TRAIN, TRAIND_EVALUATE_PADDED);
    choose_batch(options, length);
    struct world world = world_open(source, between(1, 8), options);
    struct ids seen = world_epoch(&world, "id");

    for (int rank = 0; rank < world.size; rank++) {
        expect(world.steps[rank] == traind_loader_steps(world.ranks[rank]));
        expect(options->mode == TRAIND_EVALUATE || world.steps[rank] == world.steps[0]);
    }
    expect(options->mode == TRAIND_TRAIN_DROP_LAST || seen.count == length);
    for (int i = 0; i < seen.count; i++)
        expect(seen.at[i] >= 0 && seen.at[i] < length && occurrences(&seen, seen.at[i]) == 1);
    world_close(&world);
    traind_source_close(source);
}

TEST(ranks_take_the_steps_they_announce_and_no_sample_twice)
{
    for_each_seed(steps_are_fair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resuming_at_another_world_size_gives_the_samples_of_an_unbroken_run),
        cmocka_unit_test(ranks_take_the_steps_they_announce_and_no_sample_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
