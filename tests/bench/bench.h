/* bench.h - what the loader's benchmarks share.
 *
 * A figure is the median, over rounds, of a ratio of two timings taken one after the other, so
 * that a busy machine slows both sides. A benchmark exits 1 if it fails or misses its target.
 */
#pragma once

#include "common/clock.h"
#include "common/memory.h"
#include "worker/devices/worker.h"
#include "worker/include/traind.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SMALL_ROW = 28 * 28,       /* a Fashion-MNIST image */
    LARGE_ROW = 224 * 224 * 3, /* an ImageNet crop: 150 KB */
    CANNOT_RUN = 77
};

static inline int must(int result)
{
    if (result < 0) {
        fprintf(stderr, "%s\n", traind_last_error());
        exit(1);
    }
    return result;
}

static inline int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* It leaves the values sorted. */
static inline double median(double *values, int count)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

static inline const char *verdict(bool met)
{
    return met ? "met" : "MISSED";
}

/* Each row starts with its number. All are written, since untouched pages are one page of zeros. */
static inline unsigned char *make_rows(int64_t count, size_t bytes)
{
    unsigned char *rows = xcalloc(count, bytes);

    for (int64_t i = 0; i < count; i++) {
        memset(rows + i * bytes, (int)(i | 1), bytes);
        memcpy(rows + i * bytes, &i, sizeof i);
    }
    return rows;
}

/* A shuffling loader with the one field "row". */
static inline traind_loader *open_rows(traind_worker *worker, const void *rows, int64_t count,
                                       size_t bytes, int64_t batch, int threads)
{
    traind_field field = {"row", TRAIND_UINT8, 1, {(int64_t)bytes}};
    traind_loader_options options = {
        .size = sizeof options, .global_batch_size = batch, .shuffle = 1, .threads = threads};
    traind_source *source;
    traind_loader *loader;

    must(traind_source_array(&field, rows, count, &source));
    must(traind_loader_open(worker, source, &options, &loader));
    traind_source_close(source);
    return loader;
}

static inline traind_worker *open_gpu_or_exit(void)
{
    traind_placement place = TRAIND_PLACEMENT;
    traind_worker *worker;

    must(traind_resolve(NULL, &place));
    if (place.device_type != kDLCUDA) {
        printf("needs a GPU, and this machine has none\n");
        exit(CANNOT_RUN);
    }
    must(traind_open(NULL, &worker));
    return worker;
}
