/* results.h - check every device collective against a plain loop, on whatever devices a worker has.
 */
#pragma once

#include "tests/unit/collective/ranks.h"

/* Whole numbers, so that a sum is exact in any order. */
static inline float value_at(int member, size_t at)
{
    return (float)((at * 7 + (size_t)member * 131) % 1009);
}

static inline float sum_at(int members, size_t at)
{
    float sum = 0;
    for (int member = 0; member < members; member++)
        sum += value_at(member, at);
    return sum;
}

enum trial {
    TRY_SUM,
    TRY_MAX,
    TRY_BROADCAST,
    TRY_GATHER,
    TRY_GATHER_IN_PLACE,
    TRY_SCATTER,
    TRY_SCATTER_IN_PLACE,
    TRIAL_COUNT
};

static inline float expected_at(enum trial trial, int member, int members, size_t count, size_t at)
{
    float most = 0;

    switch (trial) {
    case TRY_SUM:
        return sum_at(members, at);
    case TRY_MAX:
        for (int other = 0; other < members; other++)
            most = value_at(other, at) > most ? value_at(other, at) : most;
        return most;
    case TRY_BROADCAST:
        return value_at(members - 1, at);
    case TRY_GATHER:
        return value_at((int)(at / count), at % count);
    case TRY_GATHER_IN_PLACE:
        return value_at((int)(at / count), at);
    default:
        return sum_at(members, member * count + at);
    }
}

/* Every `first` starts as value_at(). Gives where the result is, in `results`. */
static inline int run_trial(traind_worker *worker, enum trial trial, size_t count, void *first[],
                            void *second[], void *results[])
{
    int devices = traind_device_count(worker), members = devices * traind_world_size(worker);
    void *own[TRAIND_MAX_DEVICES];

    for (int i = 0; i < devices; i++) {
        own[i] = (float *)first[i] + (traind_rank(worker) * devices + i) * count;
        results[i] = trial == TRY_GATHER || trial == TRY_SCATTER ? second[i]
                     : trial == TRY_SCATTER_IN_PLACE             ? own[i]
                                                                 : first[i];
    }
    if (trial == TRY_SUM || trial == TRY_MAX)
        return traind_all_reduce(worker, first, count, TRAIND_FLOAT32,
                                 trial == TRY_SUM ? TRAIND_SUM : TRAIND_MAX);
    if (trial == TRY_BROADCAST)
        return traind_broadcast(worker, first, count, TRAIND_FLOAT32, members - 1);
    if (trial == TRY_GATHER || trial == TRY_GATHER_IN_PLACE)
        return traind_all_gather(worker, trial == TRY_GATHER ? first : own, results, count,
                                 TRAIND_FLOAT32);
    return traind_reduce_scatter(worker, first, results, count, TRAIND_FLOAT32, TRAIND_SUM);
}

/* A wrong result fails the test. A call that fails ends the trial, and its error is returned. */
static inline int check_trial(traind_worker *worker, enum trial trial, size_t count)
{
    int devices = traind_device_count(worker), members = devices * traind_world_size(worker);
    int base = traind_rank(worker) * devices, result = 0;
    size_t all = count * members, bytes = all * sizeof(float);
    size_t length = trial == TRY_GATHER || trial == TRY_GATHER_IN_PLACE ? all : count;
    void *first[TRAIND_MAX_DEVICES] = {0}, *second[TRAIND_MAX_DEVICES] = {0};
    void *results[TRAIND_MAX_DEVICES] = {0};
    float *values = calloc(all, sizeof *values);

    for (int i = 0; i < devices && !result; i++) {
        for (size_t at = 0; at < all; at++)
            values[at] = value_at(base + i, at);
        result = traind_alloc(worker, i, bytes, &first[i]);
        result = result ? result : traind_alloc(worker, i, bytes, &second[i]);
        result = result ? result : traind_copy_to_device(worker, i, first[i], values, bytes);
    }
    result = result ? result : run_trial(worker, trial, count, first, second, results);
    for (int i = 0; i < devices && !result; i++) {
        result = traind_copy_to_host(worker, i, values, results[i], length * sizeof *values);
        for (size_t at = 0; at < length && !result; at++)
            if (values[at] != expected_at(trial, base + i, members, count, at))
                fail_msg("trial %d, member %d: element %zu is %g", trial, base + i, at, values[at]);
    }
    for (int i = 0; i < devices; i++) {
        traind_free(worker, i, first[i]);
        traind_free(worker, i, second[i]);
    }
    free(values);
    return result;
}

static inline void check_all_trials(traind_worker *worker, size_t count)
{
    for (enum trial trial = 0; trial < TRIAL_COUNT; trial++)
        assert_ok(check_trial(worker, trial, count));
    assert_ok(traind_barrier(worker));
}
