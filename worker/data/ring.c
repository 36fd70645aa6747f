#include "worker/data/ring.h"

#include "common/memory.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <utlist.h>

enum {
    SPARE_SLOTS = 2, /* the batch in use, and the one before it that a loop variable still holds */
    FILLER_STACK = 16 << 20
};

struct entry {
    struct step step;
    traind_batch *slot;
    bool ready;
    int result;
    struct error error;
};

struct ring {
    struct layout layout;
    struct ring_options options;
    int forks; /* as counted when it was opened */
    pthread_t *threads;
    int thread_count;

    pthread_mutex_t lock;
    pthread_cond_t room, filled;
    bool running, stopping, closed;
    struct cursor ahead; /* where the next filler starts */
    struct entry *queue;
    int head, queued, filling;
    traind_batch *idle, *held;
    traind_batch *unguarded; /* their release failed, so they are not used again */
    struct error release_error;
};

static int forks;

static void count_fork(void)
{
    forks++;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

/* A forked child has the ring's memory, but neither its threads nor its devices. */
static bool inherited(const struct ring *ring)
{
    return ring->forks != forks;
}

static bool has_room(const struct ring *ring)
{
    return ring->running && ring->queued < ring->options.depth;
}

/* Fill the next place in the queue. The lock is held before and after, but not meanwhile. */
static void fill_one(struct ring *ring)
{
    struct entry *entry = &ring->queue[(ring->head + ring->queued++) % ring->options.depth];
    traind_batch *slot = ring->idle;

    while (!plan_step(&ring->options.plan, ring->ahead, &entry->step))
        ring->ahead = (struct cursor){ring->ahead.epoch + 1, 0};
    ring->ahead = plan_after(&ring->options.plan, &entry->step);
    if (slot)
        DL_DELETE(ring->idle, slot);
    entry->ready = false;
    ring->filling++;
    pthread_mutex_unlock(&ring->lock);

    int result = slot ? 0 : slot_new(&ring->layout, &slot, &entry->error);
    if (result == 0)
        result = slot_fill(slot, ring->options.order, &entry->step, &entry->error);

    pthread_mutex_lock(&ring->lock);
    entry->slot = slot;
    entry->result = result;
    entry->ready = true;
    ring->filling--;
    pthread_cond_signal(&ring->filled);
}

static void *run_filler(void *argument)
{
    struct ring *ring = argument;

    pthread_setname_np(pthread_self(), "traind-loader");
    pthread_mutex_lock(&ring->lock);
    while (!ring->stopping)
        if (has_room(ring))
            fill_one(ring);
        else
            pthread_cond_wait(&ring->room, &ring->lock);
    pthread_mutex_unlock(&ring->lock);
    return NULL;
}

/* A filler may wait behind a collective with a dead rank. The worker's own wait ends that. */
static int check_streams(struct ring *ring, struct error *err)
{
    traind_worker *worker = ring->options.worker;

    for (int i = 0; !ring->layout.on_host && worker->wait_for_stream && i < worker->device_count;
         i++)
        if (worker_synchronize(worker, i, err) < 0)
            return error_result(err);
    return 0;
}

static int await_filler(struct ring *ring, struct error *err)
{
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec++;
    if (pthread_cond_clockwait(&ring->filled, &ring->lock, CLOCK_MONOTONIC, &deadline) == 0)
        return 0;
    pthread_mutex_unlock(&ring->lock);
    int result = check_streams(ring, err);
    pthread_mutex_lock(&ring->lock);
    return result;
}

static traind_batch *pop(struct ring *ring)
{
    traind_batch *slot = ring->queue[ring->head].slot;

    ring->head = (ring->head + 1) % ring->options.depth;
    ring->queued--;
    return slot;
}

/* Stop filling, and drop what was made ahead. */
static void drain(struct ring *ring)
{
    struct error ignored;

    ring->running = false;
    while (ring->filling)
        await_filler(ring, &ignored);
    while (ring->queued) {
        traind_batch *slot = pop(ring);
        if (slot)
            DL_APPEND(ring->idle, slot);
    }
}

static int await_head(struct ring *ring, struct error *err)
{
    /* Copying rows beats sleeping. A callback, though, runs only on the threads asked for. */
    bool help = !ring->thread_count || (ring->layout.on_host && !ring->options.order->calls_user);

    while (!ring->queued || !ring->queue[ring->head].ready)
        if (help && has_room(ring))
            fill_one(ring);
        else if (await_filler(ring, err) < 0)
            return error_result(err);
    if (ring->queue[ring->head].result < 0) {
        *err = ring->queue[ring->head].error;
        return error_result(err);
    }
    return 0;
}

static int take_locked(struct ring *ring, struct cursor at, struct backend_stream *const *streams,
                       traind_batch **batch, struct error *err)
{
    struct cursor coming = ring->queued ? ring->queue[ring->head].step.start : ring->ahead;

    if (ring->release_error.code) {
        *err = ring->release_error;
        ring->release_error.code = 0;
        return error_result(err);
    }
    if (!ring->running || coming.epoch != at.epoch || coming.consumed != at.consumed) {
        drain(ring);
        ring->ahead = at;
        ring->running = true;
        pthread_cond_broadcast(&ring->room);
    }
    if (await_head(ring, err) < 0 ||
        slot_hand_over(ring->queue[ring->head].slot, streams, err) < 0) {
        ring->running = false;
        return error_result(err);
    }
    *batch = pop(ring);
    (*batch)->ring = ring;
    DL_APPEND(ring->held, *batch);
    return 0;
}

int ring_take(struct ring *ring, struct cursor at, struct backend_stream *const *streams,
              traind_batch **batch, struct error *err)
{
    if (inherited(ring))
        return error_set(err, EINVAL, "the loader was opened before a fork; open one in the child");
    if (!ring->thread_count && check_streams(ring, err) < 0)
        return error_result(err);

    pthread_mutex_lock(&ring->lock);
    int result = take_locked(ring, at, streams, batch, err);
    /* Waking a thread costs as much as a small batch, so a deep queue is refilled in bursts. */
    bool wake = ring->queued <= ring->options.depth / 2 + ring->thread_count;
    pthread_mutex_unlock(&ring->lock);
    if (wake)
        pthread_cond_broadcast(&ring->room);
    return result;
}

static void destroy(struct ring *ring)
{
    pthread_mutex_destroy(&ring->lock);
    pthread_cond_destroy(&ring->room);
    pthread_cond_destroy(&ring->filled);
    fields_free(ring->layout.fields, ring->layout.field_count);
    free(ring->threads);
    free(ring->queue);
    free(ring);
}

void ring_give_back(traind_batch *batch)
{
    struct ring *ring = batch->ring;

    if (inherited(ring))
        return;
    pthread_mutex_lock(&ring->lock);
    DL_DELETE(ring->held, batch);
    int result = slot_take_back(batch, &ring->release_error);
    if (ring->closed)
        slot_free(batch);
    else if (result < 0)
        DL_APPEND(ring->unguarded, batch);
    else if (ring->layout.on_host) /* the newest is still in the cache */
        DL_PREPEND(ring->idle, batch);
    else /* the oldest is the likeliest to be done with */
        DL_APPEND(ring->idle, batch);
    bool last = ring->closed && !ring->held;
    pthread_mutex_unlock(&ring->lock);
    if (last)
        destroy(ring);
}

static int start_threads(struct ring *ring, struct error *err)
{
    pthread_attr_t attributes;
    sigset_t blocked, before;
    int failure = 0;

    /* The program's signals are for the program's threads; faults stay where they happen. */
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, FILLER_STACK);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    while (!failure && ring->thread_count < ring->options.threads) {
        failure = pthread_create(&ring->threads[ring->thread_count], &attributes, run_filler, ring);
        ring->thread_count += !failure;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failure ? error_sys(err, failure, "cannot start a loader thread") : 0;
}

static int equip(struct ring *ring, struct error *err)
{
    struct layout *layout = &ring->layout;

    for (int i = 0; i < layout->part_count; i++)
        if (layout->backend->stream_create(layout->devices[i], STREAM_SIDE,
                                           &layout->side_streams[i], err) < 0)
            return error_context(err, "cannot open a loader");
    /* Allocating stalls a GPU, so the usual number of slots is made before training starts. */
    for (int i = 0; i < ring->options.depth + SPARE_SLOTS; i++) {
        traind_batch *slot;
        if (slot_new(layout, &slot, err) < 0)
            return error_result(err);
        DL_APPEND(ring->idle, slot);
    }
    return start_threads(ring, err);
}

int ring_open(const struct layout *layout, const struct ring_options *options, struct ring **opened,
              struct error *err)
{
    struct ring *ring = xcalloc(1, sizeof *ring);

    ring->layout = *layout;
    ring->options = *options;
    ring->forks = forks;
    ring->threads = xcalloc(options->threads + 1, sizeof *ring->threads);
    ring->queue = xcalloc(options->depth, sizeof *ring->queue);
    pthread_mutex_init(&ring->lock, NULL);
    pthread_cond_init(&ring->room, NULL);
    pthread_cond_init(&ring->filled, NULL);

    int result = equip(ring, err);
    if (result < 0)
        ring_close(ring);
    *opened = result < 0 ? NULL : ring;
    return result;
}

static void free_slots(traind_batch *slots)
{
    for (traind_batch *next; slots; slots = next) {
        next = slots->next;
        slot_free(slots);
    }
}

void ring_close(struct ring *ring)
{
    struct layout *layout = &ring->layout;
    struct error ignored;

    if (inherited(ring))
        return;
    check_streams(ring, &ignored);
    pthread_mutex_lock(&ring->lock);
    drain(ring);
    ring->stopping = true;
    pthread_cond_broadcast(&ring->room);
    pthread_mutex_unlock(&ring->lock);
    for (int i = 0; i < ring->thread_count; i++)
        pthread_join(ring->threads[i], NULL);

    pthread_mutex_lock(&ring->lock);
    for (int i = 0; i < layout->part_count && layout->side_streams[i]; i++) {
        layout->backend->stream_synchronize(layout->devices[i], layout->side_streams[i], &ignored);
        layout->backend->stream_destroy(layout->devices[i], layout->side_streams[i]);
        /* A held batch may outlive the worker's stream; the default stream follows that one. */
        for (traind_batch *batch = ring->held; batch; batch = batch->next)
            if (batch->parts[i].stream == ring->options.worker->devices[i].stream)
                batch->parts[i].stream = NULL;
    }
    free_slots(ring->idle);
    free_slots(ring->unguarded);
    ring->closed = true;
    bool last = !ring->held;
    pthread_mutex_unlock(&ring->lock);
    if (last)
        destroy(ring);
}

const struct layout *ring_layout(const struct ring *ring)
{
    return &ring->layout;
}
