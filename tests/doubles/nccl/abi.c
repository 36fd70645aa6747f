/* abi.c - libtraind declares NCCL's interface by itself; it must be the one in NVIDIA's header. */
#include "tests/doubles/nccl/internal.h"
#include "worker/collective/nccl.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours " is not " #theirs)
#define SAME_FIELD(ours, theirs)                                                                   \
    SAME(offsetof(struct nccl_config, ours), offsetof(ncclConfig_t, theirs))

SAME(NCCL_OLDEST, NCCL_VERSION(2, 18, 0));
SAME(NCCL_IN_PROGRESS, ncclInProgress);
SAME(sizeof(struct nccl_id), sizeof(ncclUniqueId));

SAME(NCCL_INT8, ncclInt8);
SAME(NCCL_UINT8, ncclUint8);
SAME(NCCL_INT32, ncclInt32);
SAME(NCCL_UINT32, ncclUint32);
SAME(NCCL_INT64, ncclInt64);
SAME(NCCL_UINT64, ncclUint64);
SAME(NCCL_FLOAT16, ncclFloat16);
SAME(NCCL_FLOAT32, ncclFloat32);
SAME(NCCL_FLOAT64, ncclFloat64);
SAME(NCCL_BFLOAT16, 9); /* ncclBfloat16, which older headers show only to C++ */

SAME(NCCL_SUM, ncclSum);
SAME(NCCL_PRODUCT, ncclProd);
SAME(NCCL_MAX, ncclMax);
SAME(NCCL_MIN, ncclMin);
SAME(NCCL_AVERAGE, ncclAvg);

SAME_FIELD(magic, magic);
SAME_FIELD(version, version);
SAME_FIELD(blocking, blocking);
SAME_FIELD(cluster_size, cgaClusterSize);
SAME_FIELD(min_ctas, minCTAs);
SAME_FIELD(max_ctas, maxCTAs);
SAME_FIELD(net_name, netName);
SAME_FIELD(split_share, splitShare);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 26, 0)
SAME_FIELD(traffic_class, trafficClass);
SAME(NCCL_BFLOAT16, ncclBfloat16);
#endif
