/* operation.c - the NCCL double's collectives.
 *
 * When its stream comes to it, an operation posts its input in the room, waits for every rank's,
 * and works out its own output. It posts only once all have taken the result before.
 */
#include "tests/doubles/nccl/internal.h"

#include <stdint.h>

#define EACH_TYPE(CASE)                                                                            \
    CASE(ncclInt8, int8_t)                                                                         \
    CASE(ncclUint8, uint8_t)                                                                       \
    CASE(ncclInt32, int32_t)                                                                       \
    CASE(ncclUint32, uint32_t)                                                                     \
    CASE(ncclInt64, int64_t)                                                                       \
    CASE(ncclUint64, uint64_t)                                                                     \
    CASE(ncclFloat32, float)                                                                       \
    CASE(ncclFloat64, double)

#define SIZE_CASE(name, type)                                                                      \
    if (given == (name))                                                                           \
        return sizeof(type);

static size_t size_of(ncclDataType_t given)
{
    EACH_TYPE(SIZE_CASE)
    return 0;
}

#define REDUCE_CASE(name, element)                                                                 \
    for (size_t i = 0; shape->type == (name) && i < shape->count; i++) {                           \
        element total = ((const element *)inputs[ranks - 1])[first + i];                           \
        for (int rank = ranks - 2; rank >= 0; rank--) {                                            \
            element value = ((const element *)inputs[rank])[first + i];                            \
            total = shape->reduction == ncclProd  ? total * value                                  \
                    : shape->reduction == ncclMin ? (value < total ? value : total)                \
                    : shape->reduction == ncclMax ? (value > total ? value : total)                \
                                                  : total + value;                                 \
        }                                                                                          \
        ((element *)output)[i] = shape->reduction == ncclAvg ? total / ranks : total;              \
    }

static void reduce(const struct shape *shape, char inputs[][MOST_BYTES], int ranks, size_t first,
                   void *output)
{
    EACH_TYPE(REDUCE_CASE)
}

static size_t bytes_of(const struct operation *operation, int kind_with_all_shares)
{
    const struct shape *shape = &operation->shape;
    int shares = (int)shape->kind == kind_with_all_shares ? operation->comm->ranks : 1;
    return shape->count * size_of(shape->type) * (size_t)shares;
}

static void compute(const struct operation *operation, char *output)
{
    const struct shape *shape = &operation->shape;
    ncclComm_t comm = operation->comm;
    size_t share = shape->count * size_of(shape->type);

    if (shape->kind == BROADCAST)
        memcpy(output, comm->room->inputs[shape->root], share);
    else if (shape->kind == ALL_GATHER)
        for (int rank = 0; rank < comm->ranks; rank++)
            memcpy(output + rank * share, comm->room->inputs[rank], share);
    else
        reduce(shape, comm->room->inputs, comm->ranks,
               shape->kind == REDUCE_SCATTER ? comm->rank * shape->count : 0, output);
}

static bool same_shape(const struct shape *a, const struct shape *b)
{
    return a->kind == b->kind && a->type == b->type && a->reduction == b->reduction &&
           a->root == b->root && a->count == b->count;
}

static bool advance(const struct operation *operation, const char *input, char *output)
{
    ncclComm_t comm = operation->comm;
    struct place *places = comm->room->places, *own = &places[comm->rank];

    if (machine_is("DOUBLE_NCCL", "hung"))
        return false;
    if (own->posted < operation->number) {
        for (int rank = 0; rank < comm->ranks; rank++)
            if (places[rank].taken < operation->number - 1)
                return false;
        memcpy(comm->room->inputs[comm->rank], input, bytes_of(operation, REDUCE_SCATTER));
        own->shape = operation->shape;
        own->posted = operation->number;
    }
    for (int rank = 0; rank < comm->ranks; rank++)
        if (places[rank].posted < operation->number ||
            !same_shape(&places[rank].shape, &own->shape))
            return false;
    compute(operation, output);
    own->taken = operation->number;
    return true;
}

static bool step(void *argument)
{
    struct operation *operation = argument;
    const char *input = cuda_double_memory(operation->input, 1, NULL);
    char *output = cuda_double_memory(operation->output, 1, NULL);
    bool done = true;

    pthread_mutex_lock(&nccl_lock);
    if (operation->comm->room && (!input || !output))
        misuse("memory was freed before its collective ran");
    else if (operation->comm->room)
        done = advance(operation, input, output);
    pthread_mutex_unlock(&nccl_lock);
    if (done)
        free(operation);
    return done;
}

void operation_launch(struct operation *operation)
{
    operation->number = ++operation->comm->launched;
    if (!cuda_double_enqueue(operation->stream, step, operation))
        abort();
}

static bool is_on(int device, const void *address, size_t bytes)
{
    int owner = -1;
    return cuda_double_memory(address, bytes, &owner) && owner == device;
}

static ncclResult_t accept(struct operation given)
{
    ncclResult_t status = enter();
    ncclComm_t comm = given.comm;

    if (status || (status = comm_check_ready(comm)))
        return leave(status);
    size_t in = bytes_of(&given, REDUCE_SCATTER), out = bytes_of(&given, ALL_GATHER);
    if (in == 0 || in > MOST_BYTES || given.shape.reduction > ncclAvg)
        return leave(misuse("the double does not know that type, size or reduction"));
    if (given.shape.root < 0 || given.shape.root >= comm->ranks)
        return leave(misuse("the root is out of range"));
    if (!is_on(comm->device, given.input, in) || !is_on(comm->device, given.output, out) ||
        cuda_double_stream_device(given.stream) != comm->device)
        return leave(misuse("a buffer or the stream is not on the communicator's device"));
    comm->accepted = malloc(sizeof given);
    *comm->accepted = given;
    return leave(comm_begin(comm));
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream)
{
    return accept((struct operation){
        {ALL_REDUCE, type, reduction, 0, count}, comm, stream, input, output, 0});
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream)
{
    return accept((struct operation){
        {REDUCE_SCATTER, type, reduction, 0, count}, comm, stream, input, output, 0});
}

ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream)
{
    return accept((struct operation){
        {BROADCAST, type, ncclSum, root, count}, comm, stream, input, output, 0});
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    return accept(
        (struct operation){{ALL_GATHER, type, ncclSum, 0, count}, comm, stream, input, output, 0});
}
