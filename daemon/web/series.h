/* series.h - any number of a metric's values, in a bounded summary that plots like the whole.
 *
 * Values fill buckets in order. A bucket keeps its lowest, its highest and one that is not finite,
 * so no spike and no NaN is smoothed away. When all are full, neighbours merge.
 */
#pragma once

#include "common/buffer.h"

#include <stdint.h>

enum {
    SERIES_BUCKETS = 256
};

struct point {
    int64_t order; /* its place in the series, from 1; 0 is no point */
    double step, value;
    int64_t attempt;
};

struct bucket {
    struct point low, high, odd;
};

/* Zero is an empty series. */
struct series {
    struct bucket *buckets;
    int merges; /* a bucket holds 2 to this power of values */
    int64_t not_finite;
    struct point first, last;
};

void series_add(struct series *series, int64_t attempt, double step, double value);
/* Append what was kept, in order, as a JSON array of [step, value, attempt]. */
void series_print(const struct series *series, struct buffer *out);
void series_free(struct series *series);
