/* results.h - what several verbs print, and the files that `run` writes. */
#pragma once

#include "client/pool.h"
#include "common/buffer.h"

/* The answer of `why` and of `submit --dry-run`. */
void explanation_print(const struct explanation *explanation, bool json);
/* Refuse the path that this flag gives, if it cannot be written: before the job runs, not after. */
int result_path_check(struct invocation *call, const char *flag, struct error *err);
int result_path_write(const char *path, const struct buffer *text, mode_t mode, struct error *err);
/* The object of `show --json` with rank 0's `reports`; for a sweep, an array of them. */
int result_file_write(struct pool *pool, struct numbers ids, bool sweep, const char *path,
                      struct error *err);
