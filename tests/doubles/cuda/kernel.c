/* kernel.c - the driver calls that run the backend's one kernel. The double reads no PTX: it runs
 * the same computation in C. */
#include "tests/doubles/cuda/internal.h"
#include "worker/backend/scramble.h"

struct CUfunc_st {
    int device;
};

struct launch {
    struct work work;
    uint32_t *words, count, rounds;
    bool wrong, hung;
};

static struct CUfunc_st kernels[DOUBLE_MAX_CARDS];

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    cudaError_t status = enter();
    if (!status && !strstr(image, ".entry scramble("))
        status = misuse(cudaErrorInvalidPtx, "the only kernel known is scramble");
    kernels[current].device = current;
    *module = (CUmodule)&kernels[current];
    return (CUresult)leave(status);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    cudaError_t status = enter();
    if (!status && strcmp(name, "scramble") != 0)
        status = cudaErrorSymbolNotFound;
    if (!status)
        *function = (CUfunction)module;
    return (CUresult)leave(status);
}

static bool run_launch(struct work *work)
{
    const struct launch *launch = (struct launch *)work;
    if (launch->hung)
        return false;
    for (uint32_t i = 0; i < launch->count; i++)
        launch->words[i] = scramble(launch->words[i], launch->rounds);
    launch->words[launch->count - 1] ^= launch->wrong;
    return true;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra)
{
    cudaError_t status = enter();
    if (status)
        return (CUresult)leave(status);
    uint32_t count = *(uint32_t *)arguments[1];
    int owner;
    uint32_t *words = memory_find(*(void **)arguments[0], count * sizeof *words, &owner);
    stream = stream_find(stream);
    if (!words || !stream || owner != current || stream_device(stream) != current ||
        function->device != current)
        return (CUresult)leave(misuse(cudaErrorInvalidValue, "a launch mixes devices"));
    if (count == 0 || (uint64_t)grid_x * block_x < count || block_x > 1024 ||
        grid_y * grid_z * block_y * block_z != 1 || shared || extra)
        return (CUresult)leave(misuse(cudaErrorInvalidValue, "the grid does not fit the words"));
    struct launch *launch = malloc(sizeof *launch);
    *launch = (struct launch){
        .work.run = run_launch,
        .words = words,
        .count = count,
        .rounds = *(uint32_t *)arguments[2],
        .wrong = machine_lists("DOUBLE_WRONG", cards[current]),
        .hung = machine_lists("DOUBLE_HUNG", cards[current]),
    };
    stream_add(stream, &launch->work);
    return (CUresult)leave(cudaSuccess);
}
