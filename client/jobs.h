/* jobs.h - what verbs do with jobs: find, submit, read, follow and wait for them. */
#pragma once

#include "client/pool.h"
#include "client/print.h"

/* Open the pool, and give the jobs that these IDs mean, each once, in the order given. */
int jobs_select(struct invocation *call, struct strings selectors, struct numbers *ids,
                struct error *err);
/* The same for the first operand, which must mean one job. */
int job_select(struct invocation *call, int64_t *id, struct error *err);
int job_show(struct pool *pool, int64_t id, struct arena *arena, struct job_view *job,
             struct error *err);
/* The spec needs a workdir; `request` needs no uid or fallback_storage. */
int job_submit(struct pool *pool, struct submit request, struct arena *arena,
               struct submitted *submitted, struct error *err);
/* Send a CANCEL, a FORGET or an UPDATE for each job, as pool_tell_each does. */
int jobs_tell(struct pool *pool, struct numbers ids, struct message request, struct error *err);
int job_cancel(struct pool *pool, int64_t id, struct error *err);
/* Gives the job's id, state, exit code and reason, once it has finished. The deadline is on the
 * steady clock; 0 is none. */
int job_await(struct pool *pool, int64_t id, int64_t deadline_ms, struct arena *arena,
              struct job_view *job, struct error *err);
/* How a finished job makes trainctl exit. */
int job_exit_status(const struct job_view *job);
/* Say on standard error how a job that did not succeed ended. */
void job_remark_on_end(const struct job_view *job);

/* The object of `list --json`; of `show --json` if `whole`. */
struct cJSON *job_json(const struct job_view *job, bool whole);
/* Print a sweep's jobs with their variables and metrics, by a metric if `sort` names one. */
int sweep_print(struct pool *pool, int64_t sweep, const char *sort, bool reverse, bool json,
                struct error *err);
typedef void job_visitor(void *owner, const struct job_view *job);
/* With an arena, the jobs last as long as it does; without, only during the visit. */
int jobs_list(struct pool *pool, struct list which, struct arena *arena, job_visitor *visit,
              void *owner, struct error *err);

/* The table of `list`; the owner of a row is the table. */
void job_table_begin(struct table *table);
job_visitor job_table_add;

enum colour job_state_colour(int64_t state);
/* "4 workers with 2 GPUs each" */
const char *job_shape_text(struct arena *arena, int64_t workers, int64_t gpus);

/* "40% of 1000 steps, 3m left", "step 400", or NULL. */
const char *job_progress_text(struct arena *arena, const struct job_view *job);
/* Why it is as it is, behind a warning of any idle GPUs; or NULL. */
const char *job_note(struct arena *arena, const struct job_view *job);
/* Its latest metrics as "loss=0.25 lr=0.001". */
const char *job_metrics_text(struct arena *arena, const struct job_view *job);
/* By enum activity, then TIME_LOST. */
extern const struct time_kind {
    const char *key, *words;
} time_kinds[TIME_KINDS];

/* Gets each line with its end, or a piece of one rank's stream if the reading is `raw`. */
typedef void stream_sink(void *owner, int64_t attempt, int64_t rank, bool several_ranks,
                         const char *bytes, size_t length);

/* Reads one stream of a job, attempt after attempt. After EINTR it can be run again, and goes on
 * where it was. */
struct reading {
    int64_t job;
    int64_t stream;                /* enum stream */
    int64_t attempt, last_attempt; /* last_attempt 0: until the job's last */
    struct optional rank, tail;
    bool follow;  /* wait for more, until the job or last_attempt has ended */
    bool narrate; /* remark on restarts, and on why the job waits */
    bool live;    /* keep a status line beneath the output; for a terminal */
    bool raw;     /* a single rank's bytes are passed on as they come */
    stream_sink *sink;
    void *owner;

    /* The rest belongs to reading.c. */
    struct numbers offsets;
    struct buffer *unfinished; /* each rank's last line */
    size_t rank_count;
    bool rank_found;
    int64_t revision;
    struct arena told; /* holds told_remarks */
    struct strings told_remarks;
    char *status;
    int64_t status_due;
    char *told_reason;
};

int reading_run(struct pool *pool, struct reading *reading, struct error *err);
void reading_free(struct reading *reading);
/* A sink that writes to standard output, behind "[R] " if there are several ranks. */
stream_sink print_output;
