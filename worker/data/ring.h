/* ring.h - the threads that fill slots ahead of the program, and the slots between them.
 *
 * A slot is idle, in the queue, or held by the program. A filler claims the next step and the next
 * place in the queue under the lock, and fills the slot outside it, so batches come out in order
 * however many threads run. If no slot is idle it makes one: a held batch is never overwritten.
 * The ring lasts until it is closed and the last held batch is released.
 */
#pragma once

#include "worker/data/slot.h"
#include "worker/devices/worker.h"

struct ring;

struct ring_options {
    traind_worker *worker;
    traind_source *order; /* must last until ring_close */
    struct plan plan;
    int threads, depth;
};

/* Takes over the layout's fields, even if it fails. */
int ring_open(const struct layout *layout, const struct ring_options *options, struct ring **ring,
              struct error *err);
void ring_close(struct ring *ring);
const struct layout *ring_layout(const struct ring *ring);
/* The batch of the step at `at`. Whatever was made ahead for another place is dropped. */
int ring_take(struct ring *ring, struct cursor at, struct backend_stream *const *streams,
              traind_batch **batch, struct error *err);
void ring_give_back(traind_batch *batch);
