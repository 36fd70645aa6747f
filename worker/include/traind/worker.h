/* traind/worker.h - a worker's place in its job, its devices, and memory on them.
 *
 * A worker has a list of devices: index 0 is the primary, the rest are its peers. With no GPU
 * the list holds the host, and every call works on host memory.
 */
#pragma once

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#define TRAIND_API __attribute__((visibility("default")))

/* TRAIND_SIZED is a struct of zeros that knows its size. */
// clang-format off
#ifdef __cplusplus
#define TRAIND_DTYPE(code, bits) (DLDataType{code, bits, 1})
#define TRAIND_SIZED(type) ([] { type sized{}; sized.size = sizeof sized; return sized; }())
extern "C" {
#else
#define TRAIND_DTYPE(code, bits) ((DLDataType){code, bits, 1})
#define TRAIND_SIZED(type) {.size = sizeof(type)}
#endif
// clang-format on

/* Element types are DLPack's. Its older headers have no name for code 6, a boolean. */
#define TRAIND_BOOL TRAIND_DTYPE(6, 8)
#define TRAIND_INT8 TRAIND_DTYPE(kDLInt, 8)
#define TRAIND_INT16 TRAIND_DTYPE(kDLInt, 16)
#define TRAIND_INT32 TRAIND_DTYPE(kDLInt, 32)
#define TRAIND_INT64 TRAIND_DTYPE(kDLInt, 64)
#define TRAIND_UINT8 TRAIND_DTYPE(kDLUInt, 8)
#define TRAIND_UINT16 TRAIND_DTYPE(kDLUInt, 16)
#define TRAIND_UINT32 TRAIND_DTYPE(kDLUInt, 32)
#define TRAIND_UINT64 TRAIND_DTYPE(kDLUInt, 64)
#define TRAIND_FLOAT16 TRAIND_DTYPE(kDLFloat, 16)
#define TRAIND_BFLOAT16 TRAIND_DTYPE(kDLBfloat, 16)
#define TRAIND_FLOAT32 TRAIND_DTYPE(kDLFloat, 32)
#define TRAIND_FLOAT64 TRAIND_DTYPE(kDLFloat, 64)

enum {
    TRAIND_PRIMARY = 0,     /* the index of the primary device */
    TRAIND_MAX_DEVICES = 64 /* in one worker */
};

typedef struct traind_worker traind_worker;

/* Which devices a worker takes when traind did not start it. A pool's choice always stands. */
typedef enum {
    TRAIND_USE_AUTO = 0, /* GPU number LOCAL_RANK if the machine has GPUs, else the host */
    TRAIND_USE_HOST = 1,
    TRAIND_USE_ALL_GPUS = 2 /* an equal share of the visible GPUs; an error if there is none */
} traind_use;

/* Fields are only appended; zero means the default. */
typedef struct {
    size_t size;        /* set by TRAIND_OPTIONS */
    int64_t timeout_ms; /* how long a call waits for other ranks; default 10 minutes */
    int32_t use;        /* a traind_use */
    int32_t keep_cpus;  /* nonzero: do not move to the CPUs and memory nearest the primary */
} traind_options;

#define TRAIND_OPTIONS TRAIND_SIZED(traind_options)

/* What the environment says of this worker. Fields are only appended. */
typedef struct {
    size_t size; /* set by TRAIND_PLACEMENT */
    int32_t rank, world_size;
    int32_t local_rank, local_world_size;
    int32_t node_rank, num_nodes;
    int32_t simulated;                   /* nonzero: host devices stand in for GPUs */
    int32_t device_type;                 /* kDLCPU or kDLCUDA */
    int32_t device_count;                /* at least 1 */
    int32_t reserved;                    /* zero */
    int32_t devices[TRAIND_MAX_DEVICES]; /* as CUDA numbers them in this process, primary first */
} traind_placement;

#define TRAIND_PLACEMENT TRAIND_SIZED(traind_placement)

/* The library's version, such as "0.1.0". */
TRAIND_API const char *traind_version(void);
/* Why this thread's last failed call failed. Never NULL; valid until its next failure. */
TRAIND_API const char *traind_last_error(void);

/* Work out ranks and devices, without loading or initialising CUDA. options may be NULL. */
TRAIND_API int traind_resolve(const traind_options *options, traind_placement *placement);

/* Open this process's devices, and make the primary the calling thread's current GPU. It waits
 * for no other rank. options may be NULL. Release *worker with traind_close(). */
TRAIND_API int traind_open(const traind_options *options, traind_worker **worker);
/* Accepts NULL. Close the worker's loaders and free its memory first. */
TRAIND_API void traind_close(traind_worker *worker);

TRAIND_API int traind_rank(const traind_worker *worker);
TRAIND_API int traind_world_size(const traind_worker *worker);
TRAIND_API int traind_local_rank(const traind_worker *worker);
TRAIND_API int traind_local_world_size(const traind_worker *worker);
TRAIND_API int traind_node_rank(const traind_worker *worker);
TRAIND_API int traind_num_nodes(const traind_worker *worker);

/* The primary and its peers: at least 1. */
TRAIND_API int traind_device_count(const traind_worker *worker);
/* Device `index` of the list. Past the end, its device_id is -1. */
TRAIND_API DLDevice traind_device(const traind_worker *worker, int index);
/* The cudaStream_t that batches, copies and collectives of that device are ordered on: launch
 * kernels on it. NULL on the host. */
TRAIND_API void *traind_stream(const traind_worker *worker, int index);

/* Memory on device `index`, not cleared, aligned to 256 bytes. */
TRAIND_API int traind_alloc(traind_worker *worker, int index, size_t bytes, void **memory);
/* Accepts NULL. Waits for the work on the streams of all the worker's devices. */
TRAIND_API void traind_free(traind_worker *worker, int index, void *memory);
/* Each copy follows the work on the streams of the devices it names, and is done on return. */
TRAIND_API int traind_copy_to_device(traind_worker *worker, int index, void *to, const void *from,
                                     size_t bytes);
TRAIND_API int traind_copy_to_host(traind_worker *worker, int index, void *to, const void *from,
                                   size_t bytes);
TRAIND_API int traind_copy_between(traind_worker *worker, int to_index, void *to, int from_index,
                                   const void *from, size_t bytes);
/* Wait for the work on the stream of device `index`. */
TRAIND_API int traind_synchronize(traind_worker *worker, int index);

#ifdef __cplusplus
}
#endif
