/* grants.c - what jobs hold, counted against nodes, users, queues and groups. */
#include "common/memory.h"
#include "daemon/core/scheduler/state.h"

#include <utlist.h>

#define USAGE_FADES_IN_MS (24 * HOUR_MS)

struct grant *grant_new(struct scheduler_job *job, size_t workers)
{
    const struct needs *needs = needs_of(job);
    struct grant *grant = xcalloc(1, sizeof *grant + workers * sizeof *grant->shares);

    grant->job = job;
    grant->gpu_part = needs->gpus ? smaller(needs->gpus, WHOLE) : WHOLE;
    grant->cpus = needs->cpus;
    grant->memory = needs->memory;
    grant->gpus = needs->gpus * (int64_t)workers;
    grant->workers = (int64_t)workers;
    grant->room_since = NEVER;
    grant->share_count = workers;
    return grant;
}

void share_apply(const struct grant *grant, const struct share *share, int sign)
{
    struct scheduler_node *node = share->node;

    if (!node)
        return;
    node->used.cpus += sign * grant->cpus;
    node->used.memory += sign * grant->memory;
    node->used.workers += sign;
    FOR_EACH_GPU (gpu, share->gpus) {
        int64_t used = node->gpus[gpu].used += sign * grant->gpu_part;
        node->busy = used ? node->busy | gpu_bit(gpu) : node->busy & ~gpu_bit(gpu);
        node->full = used >= WHOLE ? node->full | gpu_bit(gpu) : node->full & ~gpu_bit(gpu);
    }
    note_gpu_use(node);
}

void grant_apply_to_accounts(const struct grant *grant, int sign)
{
    const struct scheduler_job *job = grant->job;
    int64_t gpus = sign * grant->gpus;

    user_of(job)->gpus += gpus;
    user_of(job)->workers += sign * grant->workers;
    job->lane->key.account->gpus += gpus;
    queue_of(job)->gpus += gpus;
    if (!is_preemptible(job))
        queue_of(job)->firm_gpus += gpus;
    if (job->lane->key.group)
        job->lane->key.group->holding += sign;
}

void grant_apply(const struct grant *grant, int sign)
{
    for (size_t rank = 0; rank < grant->share_count; rank++)
        share_apply(grant, &grant->shares[rank], sign);
    grant_apply_to_accounts(grant, sign);
}

void user_settle(struct user *user, int64_t now)
{
    if (now <= user->usage_at)
        return;
    double span = (double)(now - user->usage_at);

    /* A worker counts as a thousandth of a GPU, so that users of CPUs alone take turns too. */
    user->usage = (user->usage + (double)(user->gpus + user->workers) * span) /
                  (1 + span / USAGE_FADES_IN_MS);
    user->usage_at = now;
}

/* Into (1) or out of (-1) all that depends on its job's lane. */
void grant_enrol(struct scheduler *scheduler, const struct grant *grant, int sign)
{
    const struct scheduler_job *job = grant->job;

    user_settle(user_of(job), scheduler->now);
    grant_apply_to_accounts(grant, sign);
    if (grant->claim) {
        scheduler->claim_count += sign;
        return;
    }
    if (is_preemptible(job))
        scheduler->preemptible_count += sign;
    if ((int64_t)grant->share_count < needs_of(job)->max_workers)
        scheduler->undersized_count += sign;
}

void grant_install(struct scheduler *scheduler, struct grant *grant)
{
    struct grant **list = grant->claim ? &scheduler->claims : &scheduler->grants;

    for (size_t rank = 0; rank < grant->share_count; rank++)
        share_apply(grant, &grant->shares[rank], 1);
    grant_enrol(scheduler, grant, 1);
    DL_APPEND(*list, grant);
    grant->job->grant = grant;
    scheduler->changes++;
}

void grant_remove(struct scheduler *scheduler, struct grant *grant)
{
    struct grant **list = grant->claim ? &scheduler->claims : &scheduler->grants;

    for (size_t rank = 0; rank < grant->share_count; rank++) {
        const struct share *share = &grant->shares[rank];
        share_apply(grant, share, -1);
        if (share->node && (!rank || share->node != share[-1].node))
            note_freed(scheduler, share->node);
    }
    grant_enrol(scheduler, grant, -1);
    DL_DELETE(*list, grant);
    grant->job->grant = NULL;
    free(grant);
    note_change(scheduler);
}

void claims_drop_below(struct scheduler *scheduler, int64_t priority)
{
    struct grant *claim, *next;

    DL_FOREACH_SAFE (scheduler->claims, claim, next) {
        struct scheduler_job *job = claim->job;
        if (job->priority >= priority)
            continue;
        grant_remove(scheduler, claim);
        job->insists = true;
        line_insert(scheduler, job);
    }
}
