/* list.c - the queue, and a sweep's table of results. */
#include "client/columns.h"
#include "client/jobs.h"
#include "common/cleanup.h"
#include "proto/report_line.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void print_element(void *printed, const struct job_view *job)
{
    json_print_element(printed, job_json(job, false));
}

void job_table_begin(struct table *table)
{
    table_columns(table, "ID NAME USER STATE WORKERS GPUS TIME NOTE");
}

void job_table_add(void *owner, const struct job_view *job)
{
    struct table *table = owner;
    const char *note = job_note(&table->arena, job);
    const char *progress = job->state == JOB_RUNNING ? job_progress_text(&table->arena, job) : NULL;

    table_cell(table, "%" PRId64, job->id);
    table_text(table, job->name, COLOUR_NONE);
    table_text(table, job->user, COLOUR_NONE);
    table_text(table, job_state_name(job->state), job_state_colour(job->state));
    table_cell(table, "%" PRId64, job->num_workers);
    table_cell(table, "%g%s", (double)(job->gpus * job->num_workers) / WHOLE,
               job->simulated ? " sim" : "");
    table_text(table, job->ran_ms > 0 ? text_duration(job->ran_ms).text : NULL, COLOUR_NONE);
    table_text(table,
               note && progress ? arena_printf(&table->arena, "%s; %s", note, progress)
               : note           ? note
                                : progress,
               job->idle_gpus ? COLOUR_YELLOW : COLOUR_NONE);
}

struct result {
    const struct job_view *job;
    struct json_members metrics;
    double score; /* NaN goes last */
};

struct results {
    struct arena arena;
    struct result *items;
    size_t count;
    struct columns metrics;
};

static void results_free(struct results *results)
{
    columns_free(&results->metrics);
    arena_free(&results->arena);
}

static void add_result(void *owner, const struct job_view *job)
{
    struct results *results = owner;
    struct arena *arena = &results->arena;
    struct json_members metrics =
        json_split(arena, json_find(json_split(arena, job->report), REPORT_METRICS));

    *ARENA_APPEND(arena, results->items, results->count) = (struct result){job, metrics, NAN};
    columns_add(&results->metrics, metrics);
}

static int by_score(const void *one, const void *other)
{
    const struct result *a = one, *b = other;

    if (isnan(a->score) != isnan(b->score))
        return isnan(a->score) ? 1 : -1;
    if (a->score < b->score || a->score > b->score)
        return a->score < b->score ? -1 : 1;
    return a->job->id < b->job->id ? -1 : 1;
}

static int sort_results(struct results *results, const char *metric, bool reverse,
                        struct error *err)
{
    bool reported = false;

    for (size_t i = 0; i < results->count; i++) {
        struct result *result = &results->items[i];
        const char *text = json_find(result->metrics, metric);
        double value;
        if (json_number(text, &value))
            result->score = reverse ? -value : value;
        reported |= text != NULL;
    }
    if (!reported && results->metrics.names.count)
        return error_set(err, EINVAL, "no job of the sweep reported '%s'; they reported %s", metric,
                         strings_text(&results->arena, results->metrics.names, ", "));
    if (reported)
        qsort(results->items, results->count, sizeof *results->items, by_score);
    return 0;
}

static void print_results(struct results *results)
{
    CLEANUP(table_free) struct table table = {0};
    struct strings axes = results->items[0].job->sweep_values, names = results->metrics.names;

    table_columns(&table, "ID STATE");
    for (size_t i = 0; i < axes.count; i++)
        table_column(&table,
                     arena_strndup(&table.arena, axes.items[i], strcspn(axes.items[i], "=")));
    for (size_t i = 0; i < names.count; i++)
        table_column(&table, names.items[i]);

    for (size_t row = 0; row < results->count; row++) {
        CLEANUP(arena_free) struct arena arena = {0};
        const struct job_view *job = results->items[row].job;
        const char **values =
            columns_arrange(&results->metrics, results->items[row].metrics, &arena);
        table_cell(&table, "%" PRId64, job->id);
        table_text(&table, job_state_name(job->state), job_state_colour(job->state));
        for (size_t i = 0; i < axes.count; i++) {
            const char *equals =
                i < job->sweep_values.count ? strchr(job->sweep_values.items[i], '=') : NULL;
            table_text(&table, equals ? equals + 1 : NULL, COLOUR_NONE);
        }
        for (size_t i = 0; i < names.count; i++)
            table_text(&table, json_brief(&arena, values[i]), COLOUR_NONE);
    }
    table_print(&table);
}

int sweep_print(struct pool *pool, int64_t sweep, const char *sort, bool reverse, bool json,
                struct error *err)
{
    CLEANUP(results_free) struct results results = {0};
    size_t printed = 0;

    if (jobs_list(pool, (struct list){.all = true, .sweep = sweep}, &results.arena, add_result,
                  &results, err) < 0 ||
        (sort && sort_results(&results, sort, reverse, err) < 0))
        return error_result(err);
    if (json) {
        for (size_t i = 0; i < results.count; i++)
            print_element(&printed, results.items[i].job);
        json_print_end(printed);
    } else if (results.count) {
        print_results(&results);
    }
    return 0;
}

static int list_sweep(struct invocation *call, const char *selector, struct error *err)
{
    struct message request = {.type = MSG_FIND, .find = {selector, .sweep = true}}, reply;
    struct job_view job;

    if (pool_open(call, POOL_CONFIGURED, err) < 0 ||
        pool_ask(call->pool, request, MSG_FOUND, &call->arena, &reply, err) < 0)
        return error_result(err);
    struct numbers ids = reply.found.ids;
    if (ids.count == 0)
        return error_set(err, ENOENT, "'%s' means no job", selector);
    if (job_show(call->pool, ids.items[0], &call->arena, &job, err) < 0)
        return error_result(err);
    if (!job.sweep)
        return error_set(err, EINVAL, "job %" PRId64 " is not part of a sweep", job.id);
    return sweep_print(call->pool, job.sweep, flag_value(call, "sort"), flag_value(call, "reverse"),
                       flag_value(call, "json"), err);
}

static int run_list(struct invocation *call, struct error *err)
{
    CLEANUP(table_free) struct table table = {0};
    struct list which = {.all = flag_value(call, "all")};
    size_t printed = 0;

    if (flag_value(call, "sweep"))
        return list_sweep(call, flag_value(call, "sweep"), err);
    if (flag_value(call, "sort") || flag_value(call, "reverse"))
        return error_set(err, EINVAL,
                         "--sort and --reverse order a sweep's results; add --sweep ID");
    if (pool_open(call, POOL_CONFIGURED, err) < 0)
        return error_result(err);

    if (flag_value(call, "json")) {
        if (jobs_list(call->pool, which, NULL, print_element, &printed, err) < 0)
            return error_result(err);
        json_print_end(printed);
        return 0;
    }
    job_table_begin(&table);
    if (jobs_list(call->pool, which, NULL, job_table_add, &table, err) < 0)
        return error_result(err);
    table_print(&table);
    if (table.cell_count == table.columns && !which.all)
        remark("no job is waiting or running; --all adds those that have finished");
    return 0;
}

const struct verb verb_list = {
    .name = "list",
    .summary = "List the jobs that wait or run",
    .flags =
        (const struct flag[]){
            {"all", 'a', NULL, "Finished jobs too"},
            {"sweep", 0, "ID", "The sweep that this job is in, with variables and metrics"},
            {"sort", 0, "METRIC", "Order the sweep by this metric, lowest first"},
            {"reverse", 0, NULL, "Highest first"},
            JSON_FLAG,
            {0},
        },
    .run = run_list,
};
