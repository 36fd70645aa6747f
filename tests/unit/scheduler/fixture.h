/* fixture.h - a pool that plays the head's part, and checks every decision against its own books.
 *
 * Nodes are named n0, n1, ...; jobs are numbered from 1. Each call that changes something also
 * takes the decisions that follow.
 */
#pragma once

#include "common/memory.h"
#include "daemon/core/scheduler/scheduler.h"
#include "tests/unit/unit.h"

#define SECOND INT64_C(1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define GIB (INT64_C(1) << 30)

/* The start of a demand's initialiser. */
#define ASK(workers, gpus_each)                                                                    \
    .scaling.num_workers = (workers), .scaling.gpus = {true, (int64_t)((gpus_each)*WHOLE)}
#define SUBMIT(pool, ...) submit(pool, (struct demand){__VA_ARGS__})
#define LIST(...)                                                                                  \
    {                                                                                              \
        (const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__}))                   \
    }

enum state {
    WAITING,
    RUNNING,
    STOPPING,
    ENDED
};

struct node {
    struct scheduler_node *handle;
    struct node_info info;
    int number;
    bool closed;
    int64_t gpu_used[MAX_GPUS_IN_NODE], cpus_used, memory_used, workers;
};

struct worker {
    struct node *node;
    uint64_t gpus; /* by index */
};

struct job {
    struct scheduler_job *handle;
    struct demand demand;
    enum state state;
    struct worker *workers;
    size_t worker_count;
    struct decision last; /* without its placement */
    int64_t started_at;
    int starts;
};

struct pool {
    struct scheduler *scheduler;
    struct arena arena;
    int64_t now;
    struct node **nodes;
    struct job **jobs;
    size_t node_count, job_count;
};

int pool_set_up(void **state);
int pool_tear_down(void **state);
#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, pool_set_up, pool_tear_down)

/* With 64 CPUs and 512G, and H100s. */
struct node *add_node(struct pool *pool, size_t gpus);
void add_nodes(struct pool *pool, size_t count, size_t gpus);
/* After changing its `info`. */
void describe(struct pool *pool, struct node *node);
void close_node(struct pool *pool, struct node *node, const char *why);
void set_queues(struct pool *pool, struct queue_spec *queues, size_t count);

struct job *submit(struct pool *pool, struct demand demand);
void finish(struct pool *pool, struct job *job);
/* It has stopped, and waits again. */
void requeue(struct pool *pool, struct job *job);
/* Move the clock, waking the scheduler only when it asked. */
void advance(struct pool *pool, int64_t span);
void settle(struct pool *pool);

/* The workers on each node, such as "n0:4 n2:4". */
const char *layout(struct pool *pool, const struct job *job);
struct wait_reason why(struct pool *pool, const struct job *job);
/* A reason's details, a line each. */
const char *details(struct pool *pool, const struct job *job);
/* NULL if it is admitted. */
const char *refusal(struct pool *pool, struct demand demand);
/* From 0 to below `bound`. */
int64_t draw(uint64_t *seed, int64_t bound);
