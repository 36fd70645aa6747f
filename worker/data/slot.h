/* slot.h - the memory of one batch, and its way to the devices.
 *
 * Rows are gathered into the slot's staging memory. On the host, that is the batch. On GPUs it is
 * pinned, a side stream copies each part to its device, and two events guard each part:
 *
 *   copied     recorded on the side stream after the copy. The program's stream waits for it
 *              before it reads the batch, and the host before it gathers into the slot again.
 *   consumed   recorded on the program's stream at release. The side stream waits for it before
 *              it overwrites the device's memory.
 */
#pragma once

#include "worker/backend/backend.h"
#include "worker/data/plan.h"
#include "worker/data/source.h"

/* What all slots of a loader have in common. */
struct layout {
    const struct backend *backend;
    bool on_host;
    traind_destination destination;
    int part_count, field_count;
    int mask_field, index_field; /* or -1 */
    traind_field *fields;
    size_t offsets[TRAIND_MAX_FIELDS], part_bytes;
    int devices[TRAIND_MAX_DEVICES];
    struct backend_stream *side_streams[TRAIND_MAX_DEVICES];
};

struct part {
    unsigned char *memory;
    int64_t rows, count;
    struct backend_event *copied, *consumed;
    struct backend_stream *stream; /* the program's, while it holds the batch */
};

/* A batch is a slot that the program holds. */
struct traind_batch {
    const struct layout *layout;
    struct ring *ring;
    struct traind_batch *prev, *next;
    atomic_int references;
    traind_batch_info info;
    unsigned char *staging;
    struct part parts[];
};

int slot_new(const struct layout *layout, traind_batch **slot, struct error *err);
/* Waits for the work that uses it. */
void slot_free(traind_batch *slot);
/* Gather a step, and start its copies. */
int slot_fill(traind_batch *slot, const traind_source *order, const struct step *step,
              struct error *err);
int slot_hand_over(traind_batch *slot, struct backend_stream *const *streams, struct error *err);
int slot_take_back(traind_batch *slot, struct error *err);
