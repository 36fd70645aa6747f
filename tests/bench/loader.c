/* loader.c - the loader on the host, against a bare one-thread memcpy gather of the same rows.
 *
 * The bare gather is given its order for free, and reuses one buffer. Each side reads the first
 * word of every row that it gets, and the two must have seen the same rows in the same order.
 */
#include "tests/bench/bench.h"

enum {
    ROUNDS = 31
};

struct shape {
    size_t bytes;
    int64_t count, batch;
};

static uint64_t digest_rows(uint64_t digest, const unsigned char *rows, int64_t count, size_t bytes)
{
    for (int64_t i = 0; i < count; i++) {
        uint64_t word;
        memcpy(&word, rows + i * bytes, sizeof word);
        digest = digest * 31 + word;
    }
    return digest;
}

__attribute__((noinline)) static uint64_t bare_epoch(struct shape shape, const unsigned char *rows,
                                                     const int64_t *order, unsigned char *batch)
{
    uint64_t digest = 0;

    for (int64_t first = 0; first < shape.count; first += shape.batch) {
        for (int64_t i = 0; i < shape.batch; i++)
            memcpy(batch + i * shape.bytes, rows + order[first + i] * shape.bytes, shape.bytes);
        digest = digest_rows(digest, batch, shape.batch, shape.bytes);
    }
    return digest;
}

static uint64_t loader_epoch(struct shape shape, traind_loader *loader)
{
    traind_batch *batch = NULL;
    uint64_t digest = 0;

    while (must(traind_loader_next(loader, &batch)))
        digest = digest_rows(digest, traind_batch_data(batch, TRAIND_PRIMARY, "row"), shape.batch,
                             shape.bytes);
    return digest;
}

/* The loader's thread must not take memory bandwidth from the bare gather. */
static void wait_until_idle(void)
{
    int64_t before;

    do {
        before = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    } while (clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - before > 1000000);
}

/* The loader's speed over the bare gather's. */
static double compare(struct shape shape, const unsigned char *rows, int threads)
{
    traind_loader *loader = open_rows(NULL, rows, shape.count, shape.bytes, shape.batch, threads);
    int64_t *order = xcalloc(shape.count, sizeof *order);
    unsigned char *batch = make_rows(shape.batch, shape.bytes);
    double ratios[ROUNDS], speeds[ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        /* Epochs are skipped, so that no batch made ahead, off the clock, is of use. */
        int64_t epoch = 2 * round;
        must(traind_order(shape.count, 0, epoch, 0, shape.count, order));
        wait_until_idle();
        int64_t start = clock_steady_ns();
        uint64_t expected = bare_epoch(shape, rows, order, batch);
        int64_t middle = clock_steady_ns();
        must(traind_loader_set_epoch(loader, epoch));
        uint64_t digest = loader_epoch(shape, loader);
        double taken = (double)(clock_steady_ns() - middle);

        if (digest != expected) {
            fprintf(stderr, "the loader and the bare gather saw different rows\n");
            exit(1);
        }
        ratios[round] = (double)(middle - start) / taken;
        speeds[round] = (double)(shape.count * shape.bytes) / taken;
    }
    double ratio = median(ratios, ROUNDS);
    printf("  rows of %6zu bytes, %-10s %5.1f GB/s, %.2f x the bare gather (quartiles %.2f, %.2f)",
           shape.bytes, threads < 0 ? "no thread:" : "default:", median(speeds, ROUNDS), ratio,
           ratios[ROUNDS / 4], ratios[ROUNDS * 3 / 4]);
    traind_loader_close(loader);
    free(order);
    free(batch);
    return ratio;
}

int main(void)
{
    const struct shape shapes[] = {{SMALL_ROW, 800 * 256, 256}, {LARGE_ROW, 60 * 64, 64}};
    bool all_met = true;

    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        unsigned char *rows = make_rows(shapes[i].count, shapes[i].bytes);
        bool met = compare(shapes[i], rows, 0) >= 1;

        printf("; target 1.00: %s\n", verdict(met));
        compare(shapes[i], rows, -1);
        printf("\n");
        all_met &= met;
        free(rows);
    }
    return !all_met;
}
