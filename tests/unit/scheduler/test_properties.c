/* test_properties.c - seeded histories with everything switched on.
 *
 * The fixture checks each decision: no GPU, CPU or memory is given beyond its whole, a job starts
 * with all its workers, and only a job that allows it is preempted. Here are the limits, and that
 * every job ends.
 */
#include "tests/unit/scheduler/fixture.h"

enum {
    SEEDS = 100,
    STEPS = 400,
    QUOTA = 10 * WHOLE,
    PER_USER = 8 * WHOLE,
    GROUP_LIMIT = 2
};

static const char *const USERS[] = {"user1", "user2", "user3"};
static struct queue_spec QUEUES[] = {
    {.name = "open"},
    {"quota", .gpu_quota = {true, QUOTA}},
    {"each", .nodes = LIST("n0", "n1"), .gpus_per_user = {true, PER_USER}},
};

static struct demand any_demand(uint64_t *seed)
{
    static const double gpus[] = {0, 0.25, 0.5, 1, 1, 1, 2, 4};
    struct demand demand = {0};
    struct scaling_spec *scaling = &demand.scaling;

    scaling->num_workers = 1 + (draw(seed, 2) ? draw(seed, 9) : 0);
    scaling->gpus = (struct optional){true, (int64_t)(gpus[draw(seed, COUNT_OF(gpus))] * WHOLE)};
    scaling->min_workers = draw(seed, 4) ? 0 : 1 + draw(seed, scaling->num_workers);
    scaling->placement = PLACEMENT_PACK + (draw(seed, 2) ? draw(seed, 4) : 0);
    if (scaling->placement < PLACEMENT_STRICT_PACK && !draw(seed, 4))
        scaling->workers_per_node = 1 + draw(seed, 4);
    scaling->cpus = draw(seed, 3) ? 0 : draw(seed, 24) * WHOLE;
    scaling->memory = draw(seed, 3) ? 0 : draw(seed, 200) * GIB;
    scaling->accelerator_type = draw(seed, 8) ? NULL : "A100";
    demand.user = USERS[draw(seed, COUNT_OF(USERS))];
    demand.queue = QUEUES[draw(seed, COUNT_OF(QUEUES))].name;
    demand.priority = draw(seed, 4) ? 0 : draw(seed, 3) - 1;
    demand.time_limit_ms = draw(seed, 2) ? 0 : (1 + draw(seed, 8)) * HOUR;
    demand.preemptible = draw(seed, 2);
    demand.group = 1;
    demand.group_limit = draw(seed, 6) ? 0 : GROUP_LIMIT;
    return demand;
}

static void build(struct pool *pool, uint64_t *seed)
{
    for (int i = 0; i < 4; i++) {
        struct node *node = add_node(pool, i ? 2 * draw(seed, 5) : 8);
        size_t count = node->info.gpu_count;

        node->info.max_workers = 12;
        node->info.links =
            (struct numbers){arena_alloc(&pool->arena, 64, sizeof(int64_t)), count * count};
        for (size_t at = 0; at < count * count; at++)
            node->info.links.items[at] = at / count / 2 == at % count / 2 ? LINK_NVLINK : LINK_SYS;
        for (size_t gpu = 0; i == 1 && gpu < count; gpu++)
            node->info.gpus[gpu].model = "A100";
        describe(pool, node);
    }
    set_queues(pool, QUEUES, COUNT_OF(QUEUES));
}

static void check_limits(const struct pool *pool)
{
    int64_t firm = 0, by_user[COUNT_OF(USERS)] = {0}, grouped = 0;

    for (size_t i = 0; i < pool->job_count; i++) {
        const struct job *job = pool->jobs[i];
        int64_t gpus = job->demand.scaling.gpus.value * (int64_t)job->worker_count;

        grouped += job->worker_count && job->demand.group_limit;
        firm += job->demand.queue == QUEUES[1].name && !job->demand.preemptible ? gpus : 0;
        for (size_t user = 0; user < COUNT_OF(USERS); user++)
            if (job->demand.queue == QUEUES[2].name && job->demand.user == USERS[user])
                assert_in_range(by_user[user] += gpus, 0, PER_USER);
    }
    assert_in_range(firm, 0, QUOTA);
    assert_in_range(grouped, 0, GROUP_LIMIT);
}

static struct job *any_job_in(struct pool *pool, uint64_t *seed, enum state state)
{
    size_t from = draw(seed, 1 << 20);

    for (size_t i = 0; i < pool->job_count; i++)
        if (pool->jobs[(from + i) % pool->job_count]->state == state)
            return pool->jobs[(from + i) % pool->job_count];
    return NULL;
}

/* Stops that take no time must come to an end, or jobs would preempt each other for ever. */
static void finish_stops(struct pool *pool, uint64_t *seed)
{
    int stops = 0;

    for (struct job *job; (job = any_job_in(pool, seed, STOPPING)); requeue(pool, job))
        assert_in_range(++stops, 0, 100);
}

static void disturb_node(struct pool *pool, uint64_t *seed)
{
    struct node *node = pool->nodes[draw(seed, (int64_t)pool->node_count)];

    if (draw(seed, 2) || !node->info.gpu_count) {
        close_node(pool, node, draw(seed, 3) ? NULL : "is drained");
        return;
    }
    node->info.gpus[0].unusable = draw(seed, 2) ? NULL : "it is busy";
    describe(pool, node);
}

static void take_step(struct pool *pool, uint64_t *seed)
{
    struct demand demand = any_demand(seed);
    int64_t kind = draw(seed, 20);
    struct job *job = any_job_in(pool, seed, kind < 11 ? RUNNING : kind < 13 ? STOPPING : WAITING);

    if (kind < 6) {
        if (!refusal(pool, demand))
            submit(pool, demand);
    } else if (kind == 19) {
        disturb_node(pool, seed);
    } else if (kind > 16 || !job) {
        advance(pool, draw(seed, 3 * HOUR));
    } else if (kind < 10 || kind == 13) {
        finish(pool, job);
    } else if (kind < 12) {
        requeue(pool, job);
    } else if (kind == 12) {
        finish_stops(pool, seed);
    } else if (kind == 14) {
        job->demand.priority = demand.priority;
        scheduler_job_update(pool->scheduler, job->handle, &job->demand);
        settle(pool);
    } else {
        assert_true(strlen(why(pool, job).summary) > 10);
    }
}

static void every_job_ends_and_no_limit_is_passed(void **state)
{
    for (uint64_t first = 1; first <= SEEDS; first++) {
        uint64_t seed = first;

        pool_tear_down(state);
        pool_set_up(state);
        struct pool *pool = *state;
        build(pool, &seed);
        for (int step = 0; step < STEPS; step++) {
            take_step(pool, &seed);
            check_limits(pool);
        }
        for (size_t i = 0; i < pool->node_count; i++) {
            if (pool->nodes[i]->info.gpu_count)
                pool->nodes[i]->info.gpus[0].unusable = NULL;
            describe(pool, pool->nodes[i]);
            close_node(pool, pool->nodes[i], NULL);
        }
        finish_stops(pool, &seed);
        for (struct job *job; (job = any_job_in(pool, &seed, RUNNING)); finish_stops(pool, &seed))
            finish(pool, job);
        if (any_job_in(pool, &seed, WAITING))
            fail_msg("seed %d: a job waits on an idle pool", (int)first);
    }
}

/* Jobs of up to three hours arrive faster than they can run, for ever. */
static void no_job_starves_under_endless_load(void **state)
{
    for (uint64_t first = 1; first <= SEEDS; first++) {
        uint64_t seed = first;
        struct job *watched = NULL;

        pool_tear_down(state);
        pool_set_up(state);
        struct pool *pool = *state;
        build(pool, &seed);
        while (!watched || !watched->starts) {
            for (int i = 0; i < 6; i++) {
                struct demand demand = any_demand(&seed);
                demand.priority = demand.group_limit = 0;
                if (watched || pool->now < 2 * HOUR)
                    demand.scaling.num_workers = demand.scaling.min_workers = 1;
                else if (demand.scaling.num_workers < 5 || demand.preemptible)
                    continue;
                if (refusal(pool, demand))
                    continue;
                struct job *job = submit(pool, demand);
                watched = demand.scaling.num_workers > 1 ? job : watched;
            }
            advance(pool, 20 * MINUTE);
            finish_stops(pool, &seed);
            for (size_t i = 0; i < pool->job_count; i++)
                if (pool->jobs[i]->state == RUNNING &&
                    pool->now - pool->jobs[i]->started_at > (int64_t)(1 + i % 3) * HOUR)
                    finish(pool, pool->jobs[i]);
            if (pool->now > 7 * 24 * HOUR)
                fail_msg("seed %d: a large job has waited for a week", (int)first);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(every_job_ends_and_no_limit_is_passed),
        POOL_TEST(no_job_starves_under_endless_load),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
