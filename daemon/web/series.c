#include "daemon/web/series.h"

#include "common/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static void bucket_take(struct bucket *bucket, struct point point)
{
    if (!point.order)
        return;
    if (!isfinite(point.value)) {
        if (!bucket->odd.order)
            bucket->odd = point;
        return;
    }
    if (!bucket->low.order || point.value < bucket->low.value)
        bucket->low = point;
    if (!bucket->high.order || point.value > bucket->high.value)
        bucket->high = point;
}

static void merge_neighbours(struct series *series)
{
    for (size_t i = 0; i < SERIES_BUCKETS / 2; i++) {
        struct bucket merged = series->buckets[2 * i], next = series->buckets[2 * i + 1];

        bucket_take(&merged, next.low);
        bucket_take(&merged, next.high);
        bucket_take(&merged, next.odd);
        series->buckets[i] = merged;
    }
    for (size_t i = SERIES_BUCKETS / 2; i < SERIES_BUCKETS; i++)
        series->buckets[i] = (struct bucket){0};
    series->merges++;
}

void series_add(struct series *series, int64_t attempt, double step, double value)
{
    int64_t before = series->last.order;

    series->last = (struct point){before + 1, step, value, attempt};
    series->not_finite += !isfinite(value);
    if (!before) {
        series->first = series->last;
        series->buckets = xcalloc(SERIES_BUCKETS, sizeof *series->buckets);
    }
    if (before >> series->merges == SERIES_BUCKETS)
        merge_neighbours(series);
    bucket_take(&series->buckets[before >> series->merges], series->last);
}

/* Skips a point that is not after the one printed before it. */
static void print_point(struct point point, int64_t *printed, struct buffer *out)
{
    if (point.order <= *printed)
        return;
    buffer_printf(out, "%s[%.17g,", *printed ? "," : "", point.step);
    if (isfinite(point.value))
        buffer_printf(out, "%.15g", point.value);
    else
        buffer_printf(out, "\"%s\"",
                      isnan(point.value) ? "NaN"
                      : point.value > 0  ? "Infinity"
                                         : "-Infinity");
    buffer_printf(out, ",%" PRId64 "]", point.attempt);
    *printed = point.order;
}

static int by_order(const void *one, const void *other)
{
    int64_t difference = ((const struct point *)one)->order - ((const struct point *)other)->order;

    return (difference > 0) - (difference < 0);
}

void series_print(const struct series *series, struct buffer *out)
{
    int64_t printed = 0;

    buffer_printf(out, "[");
    print_point(series->first, &printed, out);
    for (size_t i = 0; series->buckets && i < SERIES_BUCKETS; i++) {
        const struct bucket *bucket = &series->buckets[i];
        struct point kept[] = {bucket->low, bucket->high, bucket->odd};

        qsort(kept, COUNT_OF(kept), sizeof *kept, by_order);
        for (size_t k = 0; k < COUNT_OF(kept); k++)
            print_point(kept[k], &printed, out);
    }
    print_point(series->last, &printed, out);
    buffer_printf(out, "]");
}

void series_free(struct series *series)
{
    free(series->buckets);
    *series = (struct series){0};
}
