/* worker.h - the inside of a traind_worker, and what every public function needs. */
#pragma once

#include "common/error.h"
#include "worker/backend/backend.h"
#include "worker/include/traind/worker.h"

#include <pthread.h>

struct worker_device {
    int ordinal;                   /* what the backend calls it */
    struct backend_stream *stream; /* the compute stream */
};

struct traind_worker {
    int rank, world_size, local_rank, local_world_size, node_rank, num_nodes;
    int64_t timeout_ms;

    const struct backend *backend;
    int device_count;
    struct worker_device devices[TRAIND_MAX_DEVICES]; /* the primary first */

    /* The collectives set the rest on their first use, holding the lock. */
    pthread_mutex_t lock;
    struct collective *collective;
    void (*close_collective)(struct collective *collective);
    /* The library then waits for a compute stream through this, so that one that is stuck behind a
     * dead rank gives an error. */
    int (*wait_for_stream)(struct traind_worker *worker, int index, struct error *err);
};

/* The calling thread's error, which traind_last_error() reads. Public functions pass it down:
 *     return error_set(last_error(), EINVAL, "...");
 */
struct error *last_error(void);

/* Copy a caller's sized struct, which may be NULL, older or newer, into ours of `size` bytes.
 * What the caller's lacks becomes zero. `initialiser` names the macro that sets the size. */
int options_read(void *ours, size_t size, const void *theirs, const char *initialiser,
                 struct error *err);

/* -EINVAL unless the worker has a device with this index. */
int worker_check_index(const struct traind_worker *worker, int index, struct error *err);
/* Wait for the compute stream of that device. */
int worker_synchronize(struct traind_worker *worker, int index, struct error *err);
