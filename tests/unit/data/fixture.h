/* fixture.h - sources whose samples say which they are, and passes over them. */
#pragma once

#include "common/memory.h"
#include "tests/gpu/gpu.h"

#include <errno.h>
#include <stdbool.h>

#define OPTIONS(...) (&(traind_loader_options){.size = sizeof(traind_loader_options), __VA_ARGS__})
#define SOURCES(...) ((traind_source *[]){__VA_ARGS__})
#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_refused(call, words)                                                                \
    do {                                                                                           \
        assert_true((call) < 0);                                                                   \
        assert_contains(traind_last_error(), words);                                               \
    } while (0)

enum {
    MOST_IDS = 4096,
    WHOLE_EPOCH = -1
};

struct ids {
    int count;
    int64_t at[MOST_IDS];
};

/* An array of the int64 numbers from `first` on, all below MOST_IDS. */
traind_source *numbers(const char *name, int64_t first, int64_t count);
/* A callback whose fields are "id" and "seed", both of 64 bits. */
traind_source *callback(int64_t count, traind_read_sample read, void *context);
/* Writes the sample's index and seed. */
int tell_sample(void *context, const traind_sample *sample, void *const *fields);

/* Each of these closes the sources that it is given. */
traind_source *zip_of(traind_source *first, traind_source *second);
traind_source *concat_of(traind_source *first, traind_source *second);
traind_source *mix_of(traind_source *const *children, const double *weights, int count,
                      int64_t samples);
traind_source *shuffle_of(traind_source *child, uint64_t seed);
traind_source *select_of(traind_source *child, const int64_t *indices, int64_t count);
traind_loader *loader_of(traind_worker *worker, traind_source *source,
                         const traind_loader_options *options);

/* Append the real rows of a 64-bit field of a batch on the host. */
void append_rows(struct ids *ids, const traind_batch *batch, const char *field);
/* Take up to `steps` batches, stopping at the end of the epoch. Returns how many. */
int take_steps(traind_loader *loader, int steps, const char *field, struct ids *ids);
/* The field "id" of the rest of the epoch. */
struct ids epoch_of(traind_loader *loader);

/* Loaders of one source, one for each rank, that step together. */
struct world {
    int size;
    traind_loader *ranks[8];
    int steps[8];
    bool ended[8]; /* in evaluation, some ranks end before the others */
};

struct world world_open(traind_source *source, int size, const traind_loader_options *options);
/* One step of every rank, appended in rank order. False at the end of the epoch. */
bool world_step(struct world *world, const char *field, struct ids *ids);
struct ids world_epoch(struct world *world, const char *field);
/* Replace it by one of another size, at the position that its rank 0 saves. */
void world_resume(struct world *world, traind_source *source, int size,
                  const traind_loader_options *options);
void world_close(struct world *world);

bool same_ids(const struct ids *first, const struct ids *second);
int occurrences(const struct ids *ids, int64_t id);
void assert_each_once(const struct ids *ids, int count);
