/* elastic.c - when a job that runs below its full size should restart with more workers.
 *
 * The room must have been there for a while, and that while doubles with each recent resize, so a
 * node that comes and goes does not keep a job restarting.
 */
#include "daemon/core/scheduler/pass.h"

enum {
    FIRST_SETTLING_MS = 2000,
    MOST_DOUBLINGS = 9
};

static int recent_resizes(const struct scheduler *scheduler, const struct grant *grant)
{
    return scheduler->now - grant->since < HOUR_MS ? grant->job->resizes : 0;
}

void resize_begin(struct scheduler *scheduler, struct grant *grant)
{
    grant->job->resizes = smaller(recent_resizes(scheduler, grant) + 1, MOST_DOUBLINGS);
    grant->resizing = true;
}

static bool could_be_larger(struct scheduler *scheduler, const struct grant *grant,
                            size_t reservations)
{
    const struct view view = {.reservations = reservations, .ends_at = NEVER};
    int64_t workers;

    reservations_plan(scheduler, reservations);
    grant_apply(grant, -1);
    bool larger_fits =
        limit_on(grant->job, &workers) == LIMIT_NONE &&
        largest_fit(scheduler, needs_of(grant->job), &view, workers) > grant->workers;
    grant_apply(grant, 1);
    return larger_fits;
}

struct grant *growth_find(struct scheduler *scheduler, size_t reservations)
{
    /* One at a time, or two would restart for the same room. */
    for (const struct grant *grant = scheduler->grants; grant; grant = grant->next)
        if (grant->resizing)
            return NULL;
    for (struct grant *grant = scheduler->grants; grant; grant = grant->next) {
        const struct needs *needs = needs_of(grant->job);

        if (grant->stopping || grant->workers != (int64_t)grant->share_count ||
            grant->workers >= needs->max_workers || needs->min_workers == needs->max_workers)
            continue;
        if (!could_be_larger(scheduler, grant, reservations)) {
            grant->room_since = NEVER;
            continue;
        }
        grant->room_since = smaller(grant->room_since, scheduler->now);
        int64_t due = grant->room_since + (FIRST_SETTLING_MS << recent_resizes(scheduler, grant));
        if (due <= scheduler->now)
            return grant;
        wake_by(scheduler, due);
    }
    return NULL;
}
