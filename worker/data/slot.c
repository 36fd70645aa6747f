#include "worker/data/slot.h"

#include "common/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 << 20
};

/* GPUs copy their replicas from one staged part. */
static int staged_parts(const struct layout *layout)
{
    return layout->destination == TRAIND_REPLICATE && !layout->on_host ? 1 : layout->part_count;
}

static unsigned char *staged(const traind_batch *slot, int part)
{
    return slot->staging +
           (part < staged_parts(slot->layout) ? part : 0) * slot->layout->part_bytes;
}

/* Only a hint: it spares a large batch thousands of address translations each time it is filled. */
static void prefer_huge_pages(unsigned char *memory, size_t bytes)
{
    size_t skip = -(uintptr_t)memory % HUGE_PAGE;

    if (bytes >= skip + HUGE_PAGE)
        madvise(memory + skip, (bytes - skip) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

static int allocate(traind_batch *slot, struct error *err)
{
    const struct layout *layout = slot->layout;
    const struct backend *backend = layout->backend;
    void *memory = NULL;

    if (backend->pinned_alloc(layout->devices[0], staged_parts(layout) * layout->part_bytes,
                              &memory, err) < 0)
        return error_result(err);
    slot->staging = memory;
    if (layout->on_host)
        prefer_huge_pages(memory, staged_parts(layout) * layout->part_bytes);
    for (int i = 0; i < layout->part_count; i++) {
        struct part *part = &slot->parts[i];
        int device = layout->devices[i];

        memory = staged(slot, i);
        if (!layout->on_host && backend->device_alloc(device, layout->part_bytes, &memory, err) < 0)
            return error_result(err);
        part->memory = memory;
        if (backend->event_create(device, &part->copied, err) < 0 ||
            backend->event_create(device, &part->consumed, err) < 0)
            return error_result(err);
    }
    return 0;
}

int slot_new(const struct layout *layout, traind_batch **slot, struct error *err)
{
    *slot = xcalloc(1, sizeof **slot + layout->part_count * sizeof(struct part));
    (*slot)->layout = layout;
    if (allocate(*slot, err) == 0)
        return 0;
    slot_free(*slot);
    *slot = NULL;
    return error_context(err, "cannot make room for a batch");
}

void slot_free(traind_batch *slot)
{
    const struct layout *layout = slot->layout;
    const struct backend *backend = layout->backend;
    struct error ignored;

    for (int i = 0; i < layout->part_count && !layout->on_host; i++) {
        struct part *part = &slot->parts[i];
        int device = layout->devices[i];

        if (part->consumed) {
            backend->event_synchronize(device, part->copied, &ignored);
            backend->event_synchronize(device, part->consumed, &ignored);
        }
        backend->event_destroy(device, part->copied);
        backend->event_destroy(device, part->consumed);
        backend->device_free(device, part->memory);
    }
    backend->pinned_free(layout->devices[0], slot->staging);
    free(slot);
}

/* Write a part's real rows, then padding that repeats its first row. */
static int gather_part(traind_batch *slot, int number, const traind_source *order,
                       const struct step *step, int64_t position, struct error *err)
{
    const struct layout *layout = slot->layout;
    const struct part *part = &slot->parts[number];
    unsigned char *base = staged(slot, number), *fields[TRAIND_MAX_FIELDS];
    struct span span = {step->start.epoch, position, part->count};
    int64_t *indices = NULL;

    if (part->rows == 0)
        return 0;
    if (part->count == 0)
        span = (struct span){step->start.epoch, step->start.consumed, 1};
    for (int f = 0; f < order->field_count; f++)
        fields[f] = base + layout->offsets[f];
    if (layout->index_field >= 0)
        indices = (void *)(base + layout->offsets[layout->index_field]);
    if (source_gather(order, span, fields, indices, err) < 0)
        return error_result(err);

    for (int f = 0; f < order->field_count && span.count < part->rows; f++) {
        size_t bytes = field_bytes(&order->fields[f]);
        for (int64_t row = span.count; row < part->rows; row++)
            memcpy(fields[f] + row * bytes, fields[f], bytes);
    }
    for (int64_t row = part->count; indices && row < part->rows; row++)
        indices[row] = -1;
    for (int64_t row = 0; layout->mask_field >= 0 && row < part->rows; row++)
        base[layout->offsets[layout->mask_field] + row] = row < part->count;
    return 0;
}

static int stage(traind_batch *slot, const traind_source *order, const struct step *step,
                 struct error *err)
{
    const struct layout *layout = slot->layout;
    bool split = layout->destination == TRAIND_SPLIT;

    for (int i = 0; i < layout->part_count; i++) {
        struct share rows = share_of(step->rows, split ? layout->part_count : 1, split ? i : 0);
        int64_t real = step->mine.count > rows.first ? step->mine.count - rows.first : 0;

        slot->parts[i].rows = rows.count;
        slot->parts[i].count = real < rows.count ? real : rows.count;
        if (i == 0 || split) {
            if (gather_part(slot, i, order, step, slot->info.position + rows.first, err) < 0)
                return error_result(err);
        } else if (layout->on_host) {
            memcpy(staged(slot, i), staged(slot, 0), layout->part_bytes);
        }
    }
    return 0;
}

static int wait_until_staging_is_free(const traind_batch *slot, int number, struct error *err)
{
    const struct layout *layout = slot->layout;

    return layout->backend->event_synchronize(layout->devices[number], slot->parts[number].copied,
                                              err);
}

static int wait_until_consumed(const traind_batch *slot, int number, struct error *err)
{
    const struct layout *layout = slot->layout;

    return layout->backend->stream_wait(layout->devices[number], layout->side_streams[number],
                                        slot->parts[number].consumed, err);
}

static int wait_until_copied(const traind_batch *slot, int number, struct error *err)
{
    const struct part *part = &slot->parts[number];

    return slot->layout->backend->stream_wait(slot->layout->devices[number], part->stream,
                                              part->copied, err);
}

int slot_fill(traind_batch *slot, const traind_source *order, const struct step *step,
              struct error *err)
{
    const struct layout *layout = slot->layout;
    int transfers = layout->on_host ? 0 : layout->part_count;

    slot->info = (traind_batch_info){.rows = step->rows,
                                     .count = step->mine.count,
                                     .global_count = step->global_count,
                                     .epoch = step->start.epoch,
                                     .position = step->start.consumed + step->mine.first,
                                     .part_count = layout->part_count,
                                     .field_count = layout->field_count};
    for (int i = 0; i < transfers; i++)
        if (wait_until_staging_is_free(slot, i, err) < 0)
            return error_context(err, "cannot copy a batch to its device");
    if (stage(slot, order, step, err) < 0)
        return error_result(err);
    for (int i = 0; i < transfers; i++) {
        struct backend_stream *side = layout->side_streams[i];
        int device = layout->devices[i];

        if (wait_until_consumed(slot, i, err) < 0 ||
            layout->backend->copy_async(device, slot->parts[i].memory, staged(slot, i),
                                        layout->part_bytes, COPY_TO_DEVICE, side, err) < 0 ||
            layout->backend->event_record(device, slot->parts[i].copied, side, err) < 0)
            return error_context(err, "cannot copy a batch to its device");
    }
    return 0;
}

int slot_hand_over(traind_batch *slot, struct backend_stream *const *streams, struct error *err)
{
    for (int i = 0; i < slot->layout->part_count && !slot->layout->on_host; i++) {
        slot->parts[i].stream = streams[i];
        if (wait_until_copied(slot, i, err) < 0)
            return error_context(err, "cannot hand over a batch");
    }
    slot->references = 1;
    return 0;
}

int slot_take_back(traind_batch *slot, struct error *err)
{
    const struct layout *layout = slot->layout;

    for (int i = 0; i < layout->part_count && !layout->on_host; i++)
        if (layout->backend->event_record(layout->devices[i], slot->parts[i].consumed,
                                          slot->parts[i].stream, err) < 0)
            return error_context(err, "cannot release a batch");
    return 0;
}
