/* network.cu - run the tasks of network.h on a GPU, one to a thread. */
#include "network.h"

static __global__ void run_tasks(struct work work)
{
    int task = blockIdx.x * blockDim.x + threadIdx.x;
    if (task < work.tasks)
        run_task(&work, task);
}

const char *run_on_gpu(struct work work, int device, void *stream)
{
    const int threads = 32;
    cudaError_t status = cudaSetDevice(device);

    if (status == cudaSuccess && work.tasks > 0) {
        run_tasks<<<(work.tasks + threads - 1) / threads, threads, 0, (cudaStream_t)stream>>>(work);
        status = cudaGetLastError();
    }
    return status == cudaSuccess ? NULL : cudaGetErrorString(status);
}
