/* scheduler.c - what the scheduler alone costs at 1,000 nodes and 100,000 waiting jobs, beside a
 * tenth of that and a million jobs. Times are this thread's CPU time, so other load matters little.
 */
#include "daemon/core/scheduler/scheduler.h"
#include "tests/bench/bench.h"

#include <malloc.h>

enum {
    GPUS = 8,
    USERS = 50,
    SHAPES = 7,
    ROUNDS = 500
};

struct site {
    struct scheduler *scheduler;
    struct scheduler_job **jobs; /* a job's owner is its place here */
    struct scheduler_job ***running;
    size_t job_count, running_count;
    int64_t now;
    int64_t memory_sizes; /* each makes every user's every shape another kind of job */
};

static double cpu_us(void)
{
    return (double)clock_read_ns(CLOCK_THREAD_CPUTIME_ID) / 1000;
}

static size_t heap_bytes(void)
{
    struct mallinfo2 info = mallinfo2();

    return info.uordblks + info.hblkhd;
}

/* Bridged pairs on two sockets, so that GPUs are searched for and not just counted. */
static void add_nodes(struct scheduler *scheduler, int count)
{
    static const char *const uuids[GPUS] = {"a", "b", "c", "d", "e", "f", "g", "h"};
    struct gpu_info gpus[GPUS];
    int64_t links[GPUS * GPUS];

    for (int a = 0; a < GPUS; a++) {
        gpus[a] = (struct gpu_info){.index = a, .uuid = uuids[a], .model = "H100"};
        for (int b = 0; b < GPUS; b++)
            links[a * GPUS + b] = a / 2 == b / 2   ? LINK_NVLINK
                                  : a / 4 == b / 4 ? LINK_NODE
                                                   : LINK_SYS;
    }
    while (count--) {
        struct scheduler_node *node = scheduler_node_add(scheduler, "node", NULL);
        scheduler_node_describe(scheduler, node,
                                &(struct node_info){.gpus = gpus,
                                                    .gpu_count = GPUS,
                                                    .memory = INT64_C(1) << 40,
                                                    .links = {links, COUNT_OF(links)}});
        scheduler_node_close(scheduler, node, NULL);
    }
}

static void decide(struct site *site)
{
    struct decision decision;

    while (scheduler_next(site->scheduler, ++site->now, &decision))
        if (decision.kind == DECISION_START)
            site->running[site->running_count++] = decision.job;
}

static void submit(struct site *site, int64_t workers, int64_t gpus, bool preemptible)
{
    struct scheduler_job **place = &site->jobs[site->job_count++];
    int64_t id = (int64_t)site->job_count;
    char user[16];

    snprintf(user, sizeof user, "user%d", (int)(id % USERS));
    int64_t memory = (1 + id / USERS / SHAPES % site->memory_sizes) << 30;
    struct demand demand = {
        id, user, .scaling = {workers, .gpus = {true, gpus * WHOLE}, .memory = memory},
        .time_limit_ms = 3600000 + id * 7919 % 3600000, .preemptible = preemptible};
    *place = scheduler_job_add(site->scheduler, &demand, place);
    scheduler_job_wait(site->scheduler, *place, site->now);
    decide(site);
}

static void submit_any(struct site *site, bool preemptible)
{
    static const int64_t shapes[SHAPES][2] = {{1, 1}, {1, 1}, {1, 1}, {1, 2},
                                              {4, 1}, {1, 8}, {16, 1}};
    const int64_t *shape = shapes[site->job_count % SHAPES];

    submit(site, shape[0], shape[1], preemptible);
}

static void end_one(struct site *site, size_t choice)
{
    size_t at = choice % site->running_count;

    scheduler_job_release(site->scheduler, *site->running[at], site->now);
    scheduler_job_remove(site->scheduler, *site->running[at]);
    site->running[at] = site->running[--site->running_count];
    decide(site);
}

/* Gives the time for a job's ending. */
static double measure(int nodes, size_t jobs, int memory_sizes, bool preemptible)
{
    struct site site = {
        scheduler_new(POLICY_DEFAULT), xcalloc(jobs + ROUNDS + 1, sizeof *site.jobs),
        .running = xcalloc(GPUS * nodes, sizeof *site.running), .memory_sizes = memory_sizes};
    struct arena arena = {0};
    struct wait_reason reason;

    add_nodes(site.scheduler, nodes);
    double start = cpu_us();
    submit(&site, GPUS * nodes, 1, false);
    double whole_pool = cpu_us() - start;
    if (site.running_count != 1)
        exit(1);
    end_one(&site, 0);

    size_t before = heap_bytes();
    while (site.job_count <= jobs)
        submit_any(&site, preemptible);
    size_t bytes = (heap_bytes() - before) / jobs;

    start = cpu_us();
    for (size_t round = 0; round < ROUNDS; round++)
        end_one(&site, round * 7919);
    double ending = (cpu_us() - start) / ROUNDS;
    start = cpu_us();
    for (size_t round = 0; round < ROUNDS; round++)
        submit_any(&site, preemptible);
    double submission = (cpu_us() - start) / ROUNDS;
    start = cpu_us();
    scheduler_explain(site.scheduler, site.jobs[jobs], site.now, true, &arena, &reason);

    printf("%6d %9zu %13d %12s %11.1f %10.0f %10.1f %10.0f %8.1f\n", nodes, jobs, memory_sizes,
           preemptible ? "all" : "none", whole_pool / 1000, (double)bytes, submission, ending,
           (cpu_us() - start) / 1000);
    arena_free(&arena);
    scheduler_free(site.scheduler);
    free(site.jobs);
    free(site.running);
    return whole_pool < 1e6 ? ending : -1;
}

int main(void)
{
    printf(" nodes      jobs  memory sizes"
           "  preemptible  all GPUs ms  bytes/job  submit us  ending us   why ms\n");
    measure(100, 10000, 1, false);
    measure(1000, 100000, 1, true);
    measure(1000, 100000, 10, true);
    measure(1000, 100000, 10, false);
    double usual = measure(1000, 100000, 1, false), longest = measure(1000, 1000000, 1, false);
    bool met = usual > 0 && longest > 0 && longest < 2 * usual;

    printf("8,000 workers placed within 1 s, and ten times the queue under twice the cost: %s\n",
           verdict(met));
    return !met;
}
