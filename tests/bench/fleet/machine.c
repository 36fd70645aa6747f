/* machine.c - answer the agent's core as a machine would, with no process and no file.
 *
 * A worker whose command is `sleep SECONDS` ends well after that time. Any other runs until it is
 * told to stop.
 */
#include "tests/bench/fleet/fleet.h"

#include "common/clock.h"
#include "common/memory.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define GIB (INT64_C(1) << 30)

struct pretended_worker {
    struct pretended_worker *prev, *next;
    struct fleet_node *node;
    const struct attempt_record *record;
    size_t local_rank;
    int64_t pid;
    ev_timer end;
};

static const char *gpu_uuid(const struct fleet_node *node, int64_t index, struct arena *arena)
{
    return arena_printf(arena, "GPU-00000000-0000-0000-%s-%" PRId64, node->membership.name, index);
}

void machine_describe(struct fleet_node *node)
{
    struct arena arena = {0};
    size_t gpus = GPUS_OF_NODE;
    struct node_info info = {
        .name = node->membership.name,
        .address = "127.0.0.1",
        .version = TRAIND_VERSION,
        .simulated = true,
        .cpus = INT64_C(128) * WHOLE,
        .memory = 1024 * GIB,
        .gpus = arena_alloc(&arena, gpus, sizeof *info.gpus),
        .gpu_count = gpus,
        .links.items = arena_alloc(&arena, gpus * gpus, sizeof *info.links.items),
        .links.count = gpus * gpus,
    };

    for (size_t i = 0; i < gpus; i++) {
        info.gpus[i] = (struct gpu_info){.index = (int64_t)i,
                                         .uuid = gpu_uuid(node, (int64_t)i, &arena),
                                         .model = "H100",
                                         .memory = 80 * GIB};
        for (size_t j = 0; j < gpus; j++)
            info.links.items[i * gpus + j] = i == j ? LINK_UNKNOWN : LINK_NVLINK + 17;
    }
    node_tell(node, (struct agent_event){.kind = AGENT_NODE, .arena = &arena, .node = &info});
}

void machine_measure(struct fleet_node *node)
{
    struct arena *arena = &node->effects.arena;
    struct readings readings = {0};

    for (int64_t i = 0; i < GPUS_OF_NODE; i++)
        *ARENA_APPEND(arena, readings.gpus, readings.gpu_count) =
            (struct gpu_reading){gpu_uuid(node, i, arena),
                                 {.given = true, .value = 97},
                                 {.given = true, .value = 61 * GIB},
                                 {.given = true, .value = 64},
                                 {.given = true, .value = 612000}};
    node_tell(node, (struct agent_event){.kind = AGENT_MEASURED, .readings = readings});
}

static void tell_of_worker(const struct pretended_worker *worker, struct worker_status status)
{
    status.pid = worker->pid;
    node_tell(worker->node, (struct agent_event){.kind = AGENT_WORKER,
                                                 .id = worker->record->prepare.id,
                                                 .worker = worker->local_rank,
                                                 .status = status,
                                                 .shim_lives = !status.gone});
}

static void end_worker(struct pretended_worker *worker, int signal)
{
    struct fleet *fleet = worker->node->fleet;

    tell_of_worker(worker, (struct worker_status){.state = WORKER_EXITED,
                                                  .exit_code = signal ? 128 + signal : 0,
                                                  .signal = signal,
                                                  .ended_us = clock_wall_ms() * 1000,
                                                  .asked = signal,
                                                  .gone = true});
    ev_timer_stop(worker->node->loop, &worker->end);
    DL_DELETE(worker->node->workers, worker);
    free(worker);
    if (--fleet->running)
        return;
    announce("idle", fleet->launched);
    fleet->launched = fleet->ordered = 0;
}

static void on_end(struct ev_loop *loop, ev_timer *end, int events)
{
    (void)loop, (void)events;
    struct pretended_worker *worker = end->data;
    struct fleet_node *node = worker->node;

    end_worker(worker, 0);
    node_act(node);
}

static void launch(struct fleet_node *node, const struct agent_effect *effect)
{
    struct fleet *fleet = node->fleet;
    struct pretended_worker *worker = xcalloc(1, sizeof *worker);

    fleet->running++;
    *worker = (struct pretended_worker){.node = node,
                                        .record = effect->record,
                                        .local_rank = effect->worker,
                                        .pid = (int64_t)++fleet->launched};
    DL_APPEND(node->workers, worker);
    if (effect->argv.count == 2 && strcmp(effect->argv.items[0], "sleep") == 0) {
        ev_timer_init(&worker->end, on_end, strtod(effect->argv.items[1], NULL), 0);
        worker->end.data = worker;
        ev_timer_start(node->loop, &worker->end);
    }
    tell_of_worker(worker, (struct worker_status){.state = WORKER_RUNNING});
    if ((size_t)worker->pid == fleet->size * GPUS_OF_NODE)
        announce("launched", (size_t)worker->pid);
}

static void signal_worker(struct fleet_node *node, const struct agent_effect *effect, int signal)
{
    struct pretended_worker *worker;

    DL_FOREACH (node->workers, worker)
        if (worker->record == effect->record && worker->local_rank == effect->worker)
            break;
    if (worker)
        end_worker(worker, signal);
}

/* Each worker takes a step a second, so the head hears of progress as it does from training. */
static const struct agent_sample *sample(const struct attempt_record *record, struct arena *arena)
{
    int64_t now = clock_steady_ns();
    struct agent_sample *samples =
        arena_alloc(arena, record->prepare.worker_count, sizeof *samples);

    for (size_t i = 0; i < record->prepare.worker_count; i++)
        samples[i].block = (struct progress_block){
            .steps = now / 1000000000, .marks = now / 1000000000, .activity_since_ns = now};
    return samples;
}

static void count_orders(struct fleet *fleet, size_t workers)
{
    size_t ordered = atomic_fetch_add(&fleet->ordered, workers) + workers;

    if (ordered == fleet->size * GPUS_OF_NODE)
        announce("ordered", ordered);
}

void machine_perform(struct fleet_node *node, const struct agent_effect *effect)
{
    struct agent_event answer = {.id = effect->record->prepare.id, .worker = effect->worker};

    switch (effect->kind) {
    case AGENT_PREPARE:
        count_orders(node->fleet, effect->record->prepare.worker_count);
        answer.kind = AGENT_PREPARED;
        answer.outcome = (struct agent_outcome){.master_port = 20000, .collective_port = 20001};
        break;
    case AGENT_LOOK:
        answer.kind = AGENT_LOOKED;
        answer.marked = true;
        break;
    case AGENT_SAVE:
        answer.kind = AGENT_SAVED;
        break;
    case AGENT_SAMPLE:
        answer.kind = AGENT_SAMPLED;
        answer.samples = sample(effect->record, &node->effects.arena);
        break;
    case AGENT_FETCH:
        answer.kind = AGENT_READ;
        answer.stream = effect->stream;
        answer.offset = effect->offset;
        break;
    case AGENT_LAUNCH:
        launch(node, effect);
        return;
    case AGENT_TERMINATE:
    case AGENT_KILL:
        signal_worker(node, effect, effect->kind == AGENT_KILL ? SIGKILL : SIGTERM);
        return;
    default:
        return;
    }
    node_tell(node, answer);
}
