/* call.c - check a call's arguments, and put it in words. */
#include "worker/collective/call.h"

#include "common/cleanup.h"
#include "common/memory.h"
#include "common/text.h"

#include <stdio.h>

static const char *const kinds[] = {"all_reduce", "broadcast", "all_gather", "reduce_scatter",
                                    "barrier"};
static const char *const reductions[] = {"sum", "product", "min", "max", "average"};

static int check_type(const struct call *call, struct error *err)
{
    const struct element *element = element_find(call->type);

    if (call->type.bits == 0 || call->type.bits % 8 != 0 || call->type.lanes == 0)
        return error_set(err, EINVAL,
                         "the type is not of whole bytes; give one like TRAIND_FLOAT32");
    if (!call_reduces(call))
        return 0;
    if ((unsigned)call->reduction >= COUNT_OF(reductions))
        return error_set(err, EINVAL, "the reduction is %d; give one like TRAIND_SUM",
                         (int)call->reduction);
    if (!element)
        return error_set(err, ENOTSUP,
                         "that type cannot be reduced; use a floating-point type, or integers of "
                         "8, 32 or 64 bits");
    if (call->reduction == TRAIND_AVERAGE && !element_is_float(element))
        return error_set(err, ENOTSUP, "%s has no average; take the sum, and divide it",
                         element->name);
    return 0;
}

/* `one` is a member's share, and `all` has the shares of every member. */
static bool overlap_wrongly(const struct call *call, int member, const void *one, const void *all)
{
    size_t bytes = call->count * call->element_size;
    uintptr_t share = (uintptr_t)one, start = (uintptr_t)all;

    return share != start + member * bytes && share + bytes > start &&
           share < start + call->members * bytes;
}

static int check_buffers(const struct call *call, int rank, struct error *err)
{
    if (call->count > PTRDIFF_MAX / call->element_size / (size_t)call->members)
        return error_set(err, EINVAL, "the count is %zu, more than memory can hold", call->count);
    if (call->root < 0 || call->root >= call->members)
        return error_set(err, EINVAL, "the root is %d; give a member from 0 to %d", call->root,
                         call->members - 1);
    for (int i = 0; call->count > 0 && i < call->parts; i++) {
        int member = rank * call->parts + i;
        if (!call->inputs || !call->outputs || !call->inputs[i] || !call->outputs[i])
            return error_set(err, EINVAL, "a buffer is NULL; give one for each of %s",
                             text_count(call->parts, "device").text);
        if ((call->kind == CALL_ALL_GATHER &&
             overlap_wrongly(call, member, call->inputs[i], call->outputs[i])) ||
            (call->kind == CALL_REDUCE_SCATTER &&
             overlap_wrongly(call, member, call->outputs[i], call->inputs[i])))
            return error_set(err, EINVAL,
                             "the input and the output overlap, but not at the place of member %d",
                             member);
    }
    return 0;
}

static void describe_arguments(const struct call *call, struct buffer *text)
{
    const struct element *element = element_find(call->type);

    if (element)
        buffer_printf(text, "%zu %s", call->count, element->name);
    else
        buffer_printf(text, "%zu of %zu bytes", call->count, call->element_size);
    if (call_reduces(call))
        buffer_printf(text, ", %s", reductions[call->reduction]);
    if (call->kind == CALL_BROADCAST)
        buffer_printf(text, ", root %d", call->root);
}

int call_prepare(struct call *call, const traind_worker *worker, struct error *err)
{
    CLEANUP(buffer_free) struct buffer text = {0};

    call->parts = call->on_host ? 1 : traind_device_count(worker);
    call->element_size = (size_t)call->type.bits / 8 * call->type.lanes;
    buffer_printf(&text, "traind_%s%s(", call->on_host ? "host_" : "", kinds[call->kind]);
    if (__builtin_mul_overflow(call->parts, traind_world_size(worker), &call->members))
        return error_set(err, EINVAL, "%s): the job has too many devices", text.data);
    if (call->kind != CALL_BARRIER) {
        if (check_type(call, err) < 0 || check_buffers(call, traind_rank(worker), err) < 0)
            return error_context(err, "%s)", text.data);
        describe_arguments(call, &text);
    }
    buffer_printf(&text, ")");
    if (!call->on_host && traind_device(worker, TRAIND_PRIMARY).device_type == kDLCUDA)
        buffer_printf(&text, " on %s", text_count(call->parts, "GPU").text);
    else if (call->parts > 1)
        buffer_printf(&text, " on %d devices", call->parts);
    snprintf(call->text, sizeof call->text, "%s", text.data);
    return 0;
}
