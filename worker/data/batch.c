#include "worker/data/batch.h"

#include "common/memory.h"
#include "worker/data/ring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct exported {
    DLManagedTensor tensor;
    int64_t shape[TRAIND_MAX_DIMENSIONS + 1], strides[TRAIND_MAX_DIMENSIONS + 1];
};

static int check_part(const traind_batch *batch, int part)
{
    if (part < 0 || part >= batch->layout->part_count)
        return error_set(last_error(), EINVAL, "the batch has no part %d; use 0 to %d", part,
                         batch->layout->part_count - 1);
    return 0;
}

static int find_field(const traind_batch *batch, int part, const char *name)
{
    if (check_part(batch, part) < 0)
        return error_result(last_error());
    for (int i = 0; name && i < batch->layout->field_count; i++)
        if (strcmp(batch->layout->fields[i].name, name) == 0)
            return i;
    return error_set(last_error(), ENOENT, "the batch has no field '%s'; its first is '%s'",
                     name ? name : "", batch->layout->fields[0].name);
}

const traind_batch_info *traind_batch_get_info(const traind_batch *batch)
{
    return &batch->info;
}

void *traind_batch_data(const traind_batch *batch, int part, const char *name)
{
    int field = find_field(batch, part, name);

    return field < 0 ? NULL : batch->parts[part].memory + batch->layout->offsets[field];
}

int traind_batch_part(const traind_batch *batch, int part, int64_t *rows, int64_t *count)
{
    if (check_part(batch, part) < 0)
        return error_result(last_error());
    if (rows)
        *rows = batch->parts[part].rows;
    if (count)
        *count = batch->parts[part].count;
    return 0;
}

void traind_batch_release(traind_batch *batch)
{
    if (batch && --batch->references == 0)
        ring_give_back(batch);
}

static void delete_tensor(DLManagedTensor *tensor)
{
    traind_batch_release(tensor->manager_ctx);
    free(tensor);
}

DLManagedTensor *batch_export(traind_batch *batch, int part, int field)
{
    const struct layout *layout = batch->layout;
    const traind_field *described = &layout->fields[field];
    struct exported *made = xcalloc(1, sizeof *made);
    int64_t stride = 1;

    made->shape[0] = batch->parts[part].rows;
    memcpy(made->shape + 1, described->shape, sizeof described->shape);
    for (int axis = described->ndim; axis >= 0; axis--) {
        made->strides[axis] = stride;
        stride *= made->shape[axis];
    }
    made->tensor.dl_tensor = (DLTensor){
        .data = batch->parts[part].memory + layout->offsets[field],
        .device = {layout->backend->device_type, layout->on_host ? 0 : layout->devices[part]},
        .ndim = described->ndim + 1,
        .dtype = described->dtype,
        .shape = made->shape,
        .strides = made->strides};
    made->tensor.manager_ctx = batch;
    made->tensor.deleter = delete_tensor;
    batch->references++;
    return &made->tensor;
}

int traind_batch_export(traind_batch *batch, int part, const char *name, DLManagedTensor **tensor)
{
    int field = find_field(batch, part, name);

    *tensor = field < 0 ? NULL : batch_export(batch, part, field);
    return field < 0 ? field : 0;
}
