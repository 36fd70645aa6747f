/* results.h - printing that several verbs share. */
#pragma once

#include "client/pool.h"

/* The answer of `why` and of `submit --dry-run`. */
void explanation_print(const struct explanation *explanation, bool json);
/* The object of `show --json` with rank 0's `reports`; for a sweep, an array of them. */
int result_file_write(struct pool *pool, struct numbers ids, bool sweep, const char *path,
                      struct error *err);
