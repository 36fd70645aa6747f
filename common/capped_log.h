/* capped_log.h - a stream on disk that keeps its start and its end, within a limit.
 *
 * Offsets count every byte that was ever written. The first half of the limit is the file PATH.
 * The rest is cut into segments, PATH.tail/N, of which only the newest are kept. One process
 * writes, and others may read meanwhile. All must use the same limit.
 */
#pragma once

#include "common/error.h"

#include <stdint.h>
#include <sys/types.h>

struct capped_log {
    const char *path;
    int64_t limit;
};

/* The offset of the stream's end. */
int64_t capped_log_size(struct capped_log log);
/* Write at the stream's end, or at the place to which capped_log_read skipped in its source. */
int capped_log_write(struct capped_log log, int64_t offset, const void *bytes, size_t length,
                     struct error *err);
/* Read from *offset, which first moves past any bytes that were not kept. Gives how many bytes
 * were read: perhaps fewer than there are, and 0 only at the end. */
ssize_t capped_log_read(struct capped_log log, int64_t *offset, void *bytes, size_t length,
                        struct error *err);
/* Where the last `lines` lines begin, looking back no further than `reach` bytes or a gap. */
int64_t capped_log_find_tail(struct capped_log log, int64_t lines, int64_t reach);
