/* failure.c - CUDA's error codes as a cause and what to do about it. */
#include "common/memory.h"
#include "worker/backend/cuda/visit.h"

#include <errno.h>

#define STICKY "this process cannot use the GPU again; "

static const struct {
    cudaError_t status;
    int code;
    const char *advice;
} causes[] = {
    {cudaErrorMemoryAllocation, ENOMEM,
     "use smaller batches, or see in `nvidia-smi` whether another process holds the memory"},
    {cudaErrorInitializationError, EIO,
     "a process that was forked after CUDA started cannot use it; fork first, or use exec"},
    {cudaErrorDevicesUnavailable, EBUSY,
     "the GPU is held by another process or closed to computing; `nvidia-smi` shows which"},
    {cudaErrorNoDevice, ENODEV, "check CUDA_VISIBLE_DEVICES and that `nvidia-smi` lists a GPU"},
    {cudaErrorSystemDriverMismatch, EPROTO,
     "the driver's library and kernel module are of different versions; reboot the machine"},
    {cudaErrorSystemNotReady, EIO, "start the service nvidia-fabricmanager, which NVSwitch needs"},
    {cudaErrorStubLibrary, ENODEV, "take the toolkit's stubs folder out of LD_LIBRARY_PATH"},
    {cudaErrorInvalidValue, EINVAL, "check that each address and size is of the right device"},
    {cudaErrorECCUncorrectable, EIO, STICKY "its memory is faulty, so reset or replace it"},
    {cudaErrorIllegalAddress, EFAULT, STICKY "find the faulty kernel with compute-sanitizer"},
    {cudaErrorLaunchFailure, EFAULT, STICKY "find the faulty kernel with compute-sanitizer"},
};

/* CUDA has one code for a driver that is absent and one that is old. */
static int driver_is_insufficient(struct error *err)
{
    int version = 0;
    if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0)
        return error_set(err, ENODEV,
                         "no NVIDIA driver is installed (libcuda.so.1 cannot be loaded); install "
                         "one, or start the container with its GPUs");
    return error_set(err, ENOTSUP,
                     "the NVIDIA driver is too old: it runs CUDA %d.%d at most, and traind was "
                     "built with CUDA %d; upgrade the driver, or build with an older toolkit",
                     version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
}

int cuda_failed(cudaError_t status, int device, const char *what, struct error *err)
{
    /* The program shares this runtime, and must not find our error as its own. */
    cudaGetLastError();
    if (status == cudaErrorInsufficientDriver)
        return driver_is_insufficient(err);
    int code = EIO;
    const char *advice = "run `trainctl check`, and look for an Xid in `dmesg`";
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (causes[i].status == status) {
            code = causes[i].code;
            advice = causes[i].advice;
        }
    if (device < 0)
        return error_set(err, code, "cannot %s: %s (CUDA error %d); %s", what,
                         cudaGetErrorString(status), status, advice);
    return error_set(err, code, "cannot %s on cuda:%d: %s (CUDA error %d); %s", what, device,
                     cudaGetErrorString(status), status, advice);
}
