#include "tests/unit/data/fixture.h"

traind_source *numbers(const char *name, int64_t first, int64_t count)
{
    static int64_t all[MOST_IDS];
    traind_source *source;

    for (int i = 0; !all[MOST_IDS - 1]; i++)
        all[i] = i;
    assert_in_range(first + count, 0, MOST_IDS);
    assert_ok(traind_source_array(&(traind_field){.name = name, .dtype = TRAIND_INT64}, all + first,
                                  count, &source));
    return source;
}

traind_source *callback(int64_t count, traind_read_sample read, void *context)
{
    traind_field fields[] = {{.name = "id", .dtype = TRAIND_INT64},
                             {.name = "seed", .dtype = TRAIND_UINT64}};
    traind_source *source;

    assert_ok(traind_source_callback(fields, 2, count, read, context, &source));
    return source;
}

int tell_sample(void *context, const traind_sample *sample, void *const *fields)
{
    (void)context;
    *(int64_t *)fields[0] = sample->index;
    *(uint64_t *)fields[1] = sample->seed;
    return 0;
}

static traind_source *made_of(traind_source *parent, traind_source *const *children, int count)
{
    for (int i = 0; i < count; i++)
        traind_source_close(children[i]);
    return parent;
}

traind_source *zip_of(traind_source *first, traind_source *second)
{
    traind_source *parent;

    assert_ok(traind_source_zip(SOURCES(first, second), 2, &parent));
    return made_of(parent, SOURCES(first, second), 2);
}

traind_source *concat_of(traind_source *first, traind_source *second)
{
    traind_source *parent;

    assert_ok(traind_source_concat(SOURCES(first, second), 2, &parent));
    return made_of(parent, SOURCES(first, second), 2);
}

traind_source *mix_of(traind_source *const *children, const double *weights, int count,
                      int64_t samples)
{
    traind_source *parent;

    assert_ok(traind_source_mix(children, weights, count, samples, &parent));
    return made_of(parent, children, count);
}

traind_source *shuffle_of(traind_source *child, uint64_t seed)
{
    traind_source *parent;

    assert_ok(traind_source_shuffle(child, seed, &parent));
    return made_of(parent, &child, 1);
}

traind_source *select_of(traind_source *child, const int64_t *indices, int64_t count)
{
    traind_source *parent;

    assert_ok(traind_source_select(child, indices, count, &parent));
    return made_of(parent, &child, 1);
}

traind_loader *loader_of(traind_worker *worker, traind_source *source,
                         const traind_loader_options *options)
{
    traind_loader *loader;

    assert_ok(traind_loader_open(worker, source, options, &loader));
    traind_source_close(source);
    return loader;
}

void append_rows(struct ids *ids, const traind_batch *batch, const char *field)
{
    int64_t count = traind_batch_get_info(batch)->count;

    assert_in_range(ids->count + count, 0, MOST_IDS);
    memcpy(ids->at + ids->count, traind_batch_data(batch, 0, field), count * sizeof *ids->at);
    ids->count += (int)count;
}

int take_steps(traind_loader *loader, int steps, const char *field, struct ids *ids)
{
    traind_batch *batch = NULL;
    int taken = 0;

    for (; taken != steps; taken++) {
        assert_ok(traind_loader_next(loader, &batch));
        if (!batch)
            break;
        append_rows(ids, batch, field);
    }
    traind_batch_release(batch);
    return taken;
}

struct ids epoch_of(traind_loader *loader)
{
    struct ids ids = {0};

    take_steps(loader, WHOLE_EPOCH, "id", &ids);
    return ids;
}

struct world world_open(traind_source *source, int size, const traind_loader_options *options)
{
    struct world world = {.size = size};
    traind_loader_options mine = *options;

    mine.world_size = size;
    for (mine.rank = 0; mine.rank < size; mine.rank++)
        assert_ok(traind_loader_open(NULL, source, &mine, &world.ranks[mine.rank]));
    return world;
}

bool world_step(struct world *world, const char *field, struct ids *ids)
{
    bool stepped = false;

    for (int rank = 0; rank < world->size; rank++) {
        world->ended[rank] = world->ended[rank] || !take_steps(world->ranks[rank], 1, field, ids);
        world->steps[rank] += !world->ended[rank];
        stepped |= !world->ended[rank];
    }
    if (!stepped)
        memset(world->ended, 0, sizeof world->ended);
    return stepped;
}

struct ids world_epoch(struct world *world, const char *field)
{
    struct ids ids = {0};

    memset(world->steps, 0, sizeof world->steps);
    while (world_step(world, field, &ids))
        continue;
    return ids;
}

void world_resume(struct world *world, traind_source *source, int size,
                  const traind_loader_options *options)
{
    traind_position position, other;

    traind_loader_position(world->ranks[0], &position);
    for (int rank = 1; rank < world->size && options->mode != TRAIND_EVALUATE; rank++) {
        traind_loader_position(world->ranks[rank], &other);
        assert_memory_equal(&other, &position, sizeof position);
    }
    world_close(world);
    *world = world_open(source, size, options);
    for (int rank = 0; rank < size; rank++)
        assert_ok(traind_loader_restore(world->ranks[rank], &position));
}

void world_close(struct world *world)
{
    for (int rank = 0; rank < world->size; rank++)
        traind_loader_close(world->ranks[rank]);
}

bool same_ids(const struct ids *first, const struct ids *second)
{
    return first->count == second->count &&
           memcmp(first->at, second->at, first->count * sizeof *first->at) == 0;
}

int occurrences(const struct ids *ids, int64_t id)
{
    int found = 0;

    for (int i = 0; i < ids->count; i++)
        found += ids->at[i] == id;
    return found;
}

void assert_each_once(const struct ids *ids, int count)
{
    assert_int_equal(ids->count, count);
    for (int id = 0; id < count; id++)
        assert_int_equal(occurrences(ids, id), 1);
}
