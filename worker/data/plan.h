/* plan.h - which positions of an epoch each step and each rank takes. Pure arithmetic. */
#pragma once

#include "worker/include/traind/data.h"

#include <stdbool.h>

struct plan {
    int64_t length, global_batch;
    int rank, world_size;
    traind_mode mode;
};

struct cursor {
    int64_t epoch, consumed;
};

struct share {
    int64_t first, count;
};

/* One rank's view of a step. */
struct step {
    struct cursor start;
    int64_t global_count;
    struct share mine; /* counted from the start of the step */
    int64_t rows;
};

/* Share `total` among `takers` in order; the first ones get what is left over. */
static inline struct share share_of(int64_t total, int takers, int taker)
{
    int64_t each = total / takers, spare = total % takers;

    return (struct share){taker * each + (taker < spare ? taker : spare), each + (taker < spare)};
}

static inline int64_t plan_most_rows(const struct plan *plan)
{
    bool cut = plan->mode != TRAIND_EVALUATE_PADDED && plan->length < plan->global_batch;

    return share_of(cut ? plan->length : plan->global_batch, plan->world_size, 0).count;
}

/* The cursor itself, or the start of the next epoch if no rank has a step left in this one. */
static inline struct cursor plan_settle(const struct plan *plan, struct cursor at)
{
    int64_t needed = plan->mode == TRAIND_TRAIN_DROP_LAST ? plan->global_batch : 1;

    return at.consumed && plan->length - at.consumed < needed ? (struct cursor){at.epoch + 1, 0}
                                                              : at;
}

/* The step at a settled cursor; false if this rank has none left in the epoch. */
static inline bool plan_step(const struct plan *plan, struct cursor at, struct step *step)
{
    int64_t left = plan->length - at.consumed;

    step->start = at;
    step->global_count = left < plan->global_batch ? left : plan->global_batch;
    step->mine = share_of(step->global_count, plan->world_size, plan->rank);
    step->rows = step->mine.count;
    if (plan->mode == TRAIND_EVALUATE_PADDED)
        step->rows = plan_most_rows(plan);
    else if (plan->mode != TRAIND_EVALUATE && step->rows == 0)
        step->rows = 1;
    return left > 0 && step->rows > 0;
}

static inline struct cursor plan_after(const struct plan *plan, const struct step *step)
{
    return plan_settle(
        plan, (struct cursor){step->start.epoch, step->start.consumed + step->global_count});
}

static inline int64_t plan_steps(const struct plan *plan)
{
    int64_t whole = plan->length / plan->global_batch, rest = plan->length % plan->global_batch;

    if (plan->mode == TRAIND_EVALUATE)
        return (plan->rank < plan->global_batch ? whole : 0) + (plan->rank < rest);
    return whole + (rest > 0 && plan->mode != TRAIND_TRAIN_DROP_LAST);
}
