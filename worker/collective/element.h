/* element.h - the types that collectives move, and how the host reduces them. */
#pragma once

#include "worker/include/traind/collective.h"

#include <stdbool.h>

struct element {
    const char *name;
    uint8_t code, bits;
    int nccl_type;
    /* total = total OP part; NULL for 16-bit floats, which are reduced as float32. */
    void (*fold)(void *total, const void *part, size_t count, traind_reduction reduction);
};

/* NULL if the type cannot be reduced. */
const struct element *element_find(DLDataType type);
bool element_is_float(const struct element *element);
/* Reduce the parts from first to last, so that the result depends on nothing but their order.
 * Integers wrap around, and a NaN wins a minimum or a maximum. No pointer need be aligned. */
void element_reduce(const struct element *element, traind_reduction reduction, void *total,
                    const char *const parts[], size_t part_count, size_t count);
