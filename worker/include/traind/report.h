/* traind/report.h - metrics, failures and checkpoints.
 *
 * These calls speak for the process: they need no traind_worker, load no device backend and wait
 * for no other rank. Any thread may make them. Without a pool, checkpoints work as they do in one,
 * and metrics outside a checkpoint go nowhere.
 */
#pragma once

#include "worker.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TRAIND_NO_STEP = -1
};

typedef struct {
    const char *name;
    double value; /* arrives exactly, NaN and the infinities too */
} traind_metric;

/* Tell the pool this rank's values at a step, or at TRAIND_NO_STEP. At most 1 MiB as JSON. */
TRAIND_API int traind_report(int64_t step, const traind_metric *metrics, size_t count);
/* The same for a JSON object. Spell NaN and the infinities as the strings "NaN", "Infinity" and
 * "-Infinity". */
TRAIND_API int traind_report_json(int64_t step, const char *metrics);
/* Tell the pool that this worker has failed, and why. The attempt ends even if the process does
 * not. The middle of a very long text is left out. */
TRAIND_API int traind_report_error(const char *text);

/* Start this rank's part of a checkpoint, and give the new directory to write it in, which all
 * ranks share. For a whole checkpoint only rank 0 calls this; for shards every rank that has one
 * does, rank 0 among them. `name` is NULL for "checkpoint-N", or else the same on all ranks and
 * not used before in this attempt. *directory is valid until the next such call. */
TRAIND_API int traind_checkpoint_begin(const char *name, const char **directory);
/* Every rank calls this, the same number of times, whether or not it began a part. Close the files
 * first. It flushes them to disk, then reports `metrics`, a JSON object or NULL. The checkpoint
 * counts once every rank has made the call; if no rank began one, it is only a report. */
TRAIND_API int traind_checkpoint_finish(int64_t step, const char *metrics);
/* The last checkpoint that counted before this attempt began, or NULL if there is none.
 * *directory is valid until the process ends. */
TRAIND_API int traind_checkpoint_to_resume(const char **directory);

#ifdef __cplusplus
}
#endif
