/* traind/collective.h - all-reduce and its kin, over NCCL on GPUs and over ZeroMQ on the host.
 *
 * Every worker makes the same calls in the same order, and the first one connects them. A call
 * that differs between ranks, a rank that has died and a rank that stays away past the timeout
 * are errors. After one of those, every later collective of the process fails too.
 *
 * Counts are of elements. Any whole-byte type can be moved; all but booleans and 16-bit integers
 * can be reduced. On the host a reduction runs from the first member to the last, so its result is
 * the same on every run, however the members are shared among workers.
 */
#pragma once

#include "worker.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    TRAIND_SUM = 0,
    TRAIND_PRODUCT = 1,
    TRAIND_MIN = 2,
    TRAIND_MAX = 3,
    TRAIND_AVERAGE = 4 /* floating-point types only */
} traind_reduction;

/* Over every device of every worker. Each array holds one pointer for each of this worker's
 * devices, to memory on that device. The workers need equally many devices, and device i of rank r
 * is member r * traind_device_count() + i. On GPUs the work is queued on traind_stream(). */

TRAIND_API int traind_all_reduce(traind_worker *worker, void *const buffers[], size_t count,
                                 DLDataType type, traind_reduction reduction);
/* `root` is a member; 0 is the primary of rank 0. */
TRAIND_API int traind_broadcast(traind_worker *worker, void *const buffers[], size_t count,
                                DLDataType type, int root);
/* Each output gets the `count` elements of every member, in order. An input may be the member's
 * own place in its output, and must not overlap it otherwise. */
TRAIND_API int traind_all_gather(traind_worker *worker, void *const inputs[], void *const outputs[],
                                 size_t count, DLDataType type);
/* Each input holds `count` elements for every member, and each output gets its member's, reduced.
 * An output may be the member's own place in its input, and must not overlap it otherwise. */
TRAIND_API int traind_reduce_scatter(traind_worker *worker, void *const inputs[],
                                     void *const outputs[], size_t count, DLDataType type,
                                     traind_reduction reduction);
/* Return once the streams of every device of every worker have done their work. */
TRAIND_API int traind_barrier(traind_worker *worker);

/* The same on plain host memory, with each worker as one member. They are done on return. */

TRAIND_API int traind_host_all_reduce(traind_worker *worker, void *buffer, size_t count,
                                      DLDataType type, traind_reduction reduction);
TRAIND_API int traind_host_broadcast(traind_worker *worker, void *buffer, size_t count,
                                     DLDataType type, int root);
TRAIND_API int traind_host_all_gather(traind_worker *worker, const void *input, void *output,
                                      size_t count, DLDataType type);
TRAIND_API int traind_host_reduce_scatter(traind_worker *worker, const void *input, void *output,
                                          size_t count, DLDataType type,
                                          traind_reduction reduction);
TRAIND_API int traind_host_barrier(traind_worker *worker);

/* 1 once any rank has had SIGTERM, else 0, or a negative errno value. Every rank calls it at the
 * same points, such as after each step, and all get their first 1 from the same call: checkpoint
 * then, and exit. It needs no traind_worker and loads no device backend. The first call installs a
 * handler, which goes on to call the one that was there. */
TRAIND_API int traind_should_stop(void);

/* Make the collective in progress, and every later one, fail with -ECANCELED. Any thread may call
 * it while the worker is open. The other ranks get an error too. */
TRAIND_API void traind_collective_abort(traind_worker *worker);

/* How the collectives so far have travelled. Fields are only appended. */
typedef struct {
    size_t size;              /* set by TRAIND_COLLECTIVE_INFO */
    int32_t nccl_version;     /* such as 22809 for 2.28.9; 0 if NCCL is not in use */
    int32_t reserved;         /* zero */
    char host_transport[32];  /* "local socket", "TCP with CURVE", or empty if there is none */
    char nccl_transport[128]; /* such as "P2P/CUMEM, NET/IB". NCCL says this only in its log, so
                               * it is empty unless NCCL_DEBUG is INFO and NCCL_DEBUG_FILE is set */
} traind_collective_info;

#define TRAIND_COLLECTIVE_INFO TRAIND_SIZED(traind_collective_info)

TRAIND_API int traind_collective_describe(traind_worker *worker, traind_collective_info *info);
/* Load NCCL, and give its version. -ENOENT if it is missing, -ENOTSUP if it is too old. */
TRAIND_API int traind_nccl_version(int *version);

#ifdef __cplusplus
}
#endif
