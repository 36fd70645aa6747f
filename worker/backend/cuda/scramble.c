/* scramble.c - run scramble.ptx through the driver, so that no compiler is needed anywhere. */
#include "worker/backend/cuda/visit.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>

enum {
    MAX_ORDINAL = 256,
    BLOCK_THREADS = 256
};

extern const char scramble_ptx[] __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\n"
        "scramble_ptx: .incbin \"worker/backend/cuda/scramble.ptx\"\n"
        ".byte 0\n"
        ".popsection");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUfunction kernels[MAX_ORDINAL];
static __typeof__(cuLaunchKernel) *launch;

/* The driver numbers its errors as the runtime does. The module lasts as long as its context. */
static cudaError_t load_kernel(CUfunction *kernel)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!driver)
        return cudaErrorSharedObjectInitFailed;
    __typeof__(cuModuleLoadData) *load = dlsym(driver, "cuModuleLoadData");
    __typeof__(cuModuleGetFunction) *find = dlsym(driver, "cuModuleGetFunction");
    if (!launch)
        launch = dlsym(driver, "cuLaunchKernel");
    if (!load || !find || !launch)
        return cudaErrorSharedObjectSymbolNotFound;
    CUmodule module;
    CUresult status = load(&module, scramble_ptx);
    return (cudaError_t)(status ? status : find(kernel, module, "scramble"));
}

static cudaError_t run(int device, uint32_t *words, uint32_t count, uint32_t rounds,
                       CUstream stream)
{
    /* The driver's calls need the context bound to this thread, which only this does for sure. */
    cudaError_t status = device < MAX_ORDINAL ? cudaSetDevice(device) : cudaErrorInvalidDevice;
    if (status || count == 0)
        return status;
    pthread_mutex_lock(&lock);
    if (!kernels[device])
        status = load_kernel(&kernels[device]);
    pthread_mutex_unlock(&lock);
    if (status)
        return status;
    void *arguments[] = {&words, &count, &rounds};
    return (cudaError_t)launch(kernels[device], (count - 1) / BLOCK_THREADS + 1, 1, 1,
                               BLOCK_THREADS, 1, 1, 0, stream, arguments, NULL);
}

int cuda_scramble(int device, uint32_t *words, uint32_t count, uint32_t rounds,
                  struct backend_stream *stream, struct error *err)
{
    struct visit visit = visit_begin(device);
    if (!visit.status)
        visit.status = run(device, words, count, rounds, (CUstream)stream);
    return visit_end(&visit, "run a kernel", err);
}
