/* sweep.c - `sweep`: variables, each with the values that it takes. Values stay as typed. */
#include "config/config.h"
#include "config/quantity.h"
#include "config/reader.h"
#include "config/typing.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int64_t job_spec_sweep_size(const struct job_spec *job)
{
    size_t jobs = 1;

    for (size_t i = 0; i < job->sweep_count; i++)
        if (__builtin_mul_overflow(jobs, job->sweep[i].values.count, &jobs) ||
            jobs > MAX_JOBS_IN_SWEEP)
            return MAX_JOBS_IN_SWEEP + 1;
    return (int64_t)jobs;
}

static int refuse_size(struct reader *reader, struct place place)
{
    return error_at(reader->err, place, "the sweep passes the limit of %d jobs; split it",
                    MAX_JOBS_IN_SWEEP);
}

/* One text must be a range: "1,2" or "1-9" taken for a single value would go unnoticed. */
static int read_values(struct reader *reader, const struct value *value, struct sweep_axis *axis)
{
    struct strings *values = &axis->values;
    int64_t first, last;

    if (strstr(value->text, "..") && range_parse(value->text, "..", &first, &last)) {
        if (last - first >= MAX_JOBS_IN_SWEEP)
            return refuse_size(reader, value->place);
        for (int64_t number = first; number <= last; number++)
            *ARENA_APPEND(reader->arena, values->items, values->count) =
                arena_printf(reader->arena, "%" PRId64, number);
        return 0;
    }
    if (value->kind != VALUE_LIST || value->count == 0)
        return error_at(reader->err, value->place,
                        "sweep.%s needs a list of values such as [1e-3, 3e-4], or a range such as "
                        "1..10",
                        excerpt(axis->name).text);
    for (size_t i = 0; i < value->count; i++) {
        if (value->items[i]->kind != VALUE_SCALAR)
            return error_at(reader->err, value->items[i]->place,
                            "item %zu of sweep.%s is not text; put it in quotes", i + 1,
                            excerpt(axis->name).text);
        *ARENA_APPEND(reader->arena, values->items, values->count) =
            arena_strdup(reader->arena, value->items[i]->text);
    }
    return 0;
}

static size_t find_axis(const struct job_spec *job, const char *name)
{
    size_t at = 0;

    while (at < job->sweep_count && strcmp(job->sweep[at].name, name) != 0)
        at++;
    return at;
}

/* The field is the whole job. A setting replaces a variable's values, or adds a variable. */
static int read_sweep(struct reader *reader, const struct key *key, const struct value *value,
                      void *field)
{
    struct map_entry seen[MAX_SWEEP_VARIABLES] = {0};
    struct job_spec *job = field;
    struct entries entries = {0};

    if (value_is_blank(value) || value_is_null(value)) {
        job->sweep = NULL;
        job->sweep_count = 0;
        return 0;
    }
    if (value->kind != VALUE_MAP || job->sweep_count > MAX_SWEEP_VARIABLES)
        return refuse_value(reader, key, value);
    if (value_entries(value, &reader->scratch, &entries, reader->err) < 0)
        return error_result(reader->err);

    struct sweep_axis *axes = arena_alloc(reader->arena, MAX_SWEEP_VARIABLES, sizeof *axes);
    for (size_t i = 0; i < job->sweep_count; i++)
        axes[i] = job->sweep[i];
    job->sweep = axes;
    for (size_t i = 0; i < entries.count; i++) {
        struct map_entry entry = entries.items[i];
        size_t at = find_axis(job, entry.key->text);

        if (reader_check_variable(reader, entry.key->text, entry.key->place) < 0)
            return error_result(reader->err);
        if (at == MAX_SWEEP_VARIABLES)
            return refuse_value(reader, key, value);
        if (seen[at].key && seen[at].layer == entry.layer)
            return refuse_repeat(
                reader, arena_printf(&reader->scratch, "sweep.%s", excerpt(axes[at].name).text),
                seen[at].key->place, entry.key->place);
        if (seen[at].key)
            continue;
        seen[at] = entry;
        axes[at] = (struct sweep_axis){.name = arena_strdup(reader->arena, entry.key->text)};
        job->sweep_count += at == job->sweep_count;
        if (read_values(reader, entry.value, &axes[at]) < 0)
            return error_result(reader->err);
        if (job_spec_sweep_size(job) > MAX_JOBS_IN_SWEEP)
            return refuse_size(reader, entry.key->place);
    }
    return 0;
}

static bool allows_axis(const struct sweep_axis *axis)
{
    if (!axis->name || !is_variable_name(axis->name) || !axis->values.items)
        return false;

    size_t name_bytes = strlen(axis->name) + 1;
    for (size_t i = 0; i < axis->values.count; i++)
        if (!axis->values.items[i] ||
            name_bytes + strlen(axis->values.items[i]) > MAX_ARGUMENT_BYTES)
            return false;
    return true;
}

static bool allows_sweep(const struct key *key, const void *field)
{
    const struct job_spec *job = field;

    (void)key;
    if (job->sweep_count > MAX_SWEEP_VARIABLES || (job->sweep_count && !job->sweep))
        return false;

    int64_t jobs = job_spec_sweep_size(job);
    if (jobs < 1 || jobs > MAX_JOBS_IN_SWEEP)
        return false;
    for (size_t i = 0; i < job->sweep_count; i++)
        if (!allows_axis(&job->sweep[i]) || find_axis(job, job->sweep[i].name) != i)
            return false;
    return true;
}

static struct expectation expect_sweep(const struct key *key)
{
    (void)key;
    EXPECT("a map of up to %d variables, as in {LR: [1e-3, 3e-4], SEED: 1..5}, that makes up to "
           "%d jobs",
           MAX_SWEEP_VARIABLES, MAX_JOBS_IN_SWEEP);
}

const struct type sweep_type = {
    .read = read_sweep, .allows = allows_sweep, .expect = expect_sweep, .structured = true};
