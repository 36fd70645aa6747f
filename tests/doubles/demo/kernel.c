/* kernel.c - stands in for the demo's network.cu. The same tasks run on the CUDA double's memory,
 * when the stream comes to them, and from last to first, since a GPU keeps no order among them. */
#include "examples/demo/network.h"
#include "tests/doubles/cuda_double.h"

#include <stdlib.h>

static bool run_tasks(void *argument)
{
    struct work *work = argument;

    for (int task = work->tasks - 1; task >= 0; task--)
        run_task(work, task);
    free(work);
    return true;
}

static void *reach(const void *address, size_t bytes, int device)
{
    int owner = -1;
    void *memory = cuda_double_memory(address, bytes, &owner);
    return owner == device ? memory : NULL;
}

const char *run_on_gpu(struct work work, int device, void *stream)
{
    work.replica = reach(work.replica, sizeof *work.replica, device);
    work.images = reach(work.images, (size_t)work.count * PIXELS, device);
    work.labels = reach(work.labels, (size_t)work.count, device);
    if (!work.replica || (work.count && (!work.images || !work.labels)) ||
        cuda_double_stream_device(stream) != device)
        return "a launch mixes devices";
    struct work *queued = malloc(sizeof *queued);
    *queued = work;
    cuda_double_enqueue(stream, run_tasks, queued);
    return NULL;
}
