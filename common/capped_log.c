#include "common/capped_log.h"

#include "common/cleanup.h"
#include "common/memory.h"
#include "common/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* Segment 0 is the file PATH, as long as all the kept segments after it together. */
enum {
    SEGMENTS_KEPT = 8
};

static int64_t segment_length(struct capped_log log)
{
    return log.limit / 2 / SEGMENTS_KEPT;
}

static int64_t segment_at(struct capped_log log, int64_t offset)
{
    int64_t segment = offset / segment_length(log) - SEGMENTS_KEPT + 1;
    return segment > 0 ? segment : 0;
}

static int64_t segment_start(struct capped_log log, int64_t segment)
{
    return segment ? (segment + SEGMENTS_KEPT - 1) * segment_length(log) : 0;
}

static char *segment_path(struct capped_log log, int64_t segment)
{
    return segment ? xasprintf("%s.tail/%" PRId64, log.path, segment) : xstrdup(log.path);
}

struct survey {
    int64_t newest; /* 0 if there is no tail */
    int64_t next;   /* the first after the one asked about; 0 if none */
};

/* Look through the tail, removing the segments before `keep_from`. */
static struct survey survey_tail(struct capped_log log, int64_t after, int64_t keep_from)
{
    CLEANUP(free_pointer) char *path = xasprintf("%s.tail", log.path);
    DIR *tail = opendir(path);
    struct survey survey = {0};

    if (!tail)
        return survey;
    for (struct dirent *entry; (entry = readdir(tail));) {
        int64_t segment;
        if (!text_to_integer(entry->d_name, 1, INT64_MAX / log.limit, &segment))
            continue;
        if (segment < keep_from)
            unlinkat(dirfd(tail), entry->d_name, 0);
        if (segment > survey.newest)
            survey.newest = segment;
        if (segment > after && (!survey.next || segment < survey.next))
            survey.next = segment;
    }
    closedir(tail);
    return survey;
}

int64_t capped_log_size(struct capped_log log)
{
    int64_t newest = survey_tail(log, 0, 0).newest;
    CLEANUP(free_pointer) char *path = segment_path(log, newest);
    struct stat file;

    return segment_start(log, newest) + (stat(path, &file) == 0 ? file.st_size : 0);
}

int capped_log_write(struct capped_log log, int64_t offset, const void *bytes, size_t length,
                     struct error *err)
{
    for (const char *next = bytes, *end = next + length; next < end;) {
        int64_t segment = segment_at(log, offset);
        int64_t within = offset - segment_start(log, segment);
        int64_t room = segment_start(log, segment + 1) - offset;
        CLEANUP(free_pointer) char *path = segment_path(log, segment);

        if (segment && !within) {
            CLEANUP(free_pointer) char *tail = xasprintf("%s.tail", log.path);
            mkdir(tail, 0700);
            survey_tail(log, 0, segment - SEGMENTS_KEPT + 1);
        }
        CLEANUP(close_fd) int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        ssize_t wrote =
            fd < 0 ? -1 : pwrite(fd, next, end - next < room ? end - next : room, within);
        if (wrote < 0)
            return error_sys(err, errno, "cannot write '%s'", path);
        next += wrote;
        offset += wrote;
    }
    return 0;
}

static ssize_t read_segment(struct capped_log log, int64_t offset, void *bytes, size_t length,
                            struct error *err)
{
    int64_t segment = segment_at(log, offset);
    CLEANUP(free_pointer) char *path = segment_path(log, segment);
    CLEANUP(close_fd) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0 && errno == ENOENT)
        return 0;
    ssize_t got = fd < 0 ? -1 : pread(fd, bytes, length, offset - segment_start(log, segment));
    return got < 0 ? error_sys(err, errno, "cannot read '%s'", path) : got;
}

ssize_t capped_log_read(struct capped_log log, int64_t *offset, void *bytes, size_t length,
                        struct error *err)
{
    for (;;) {
        /* Look for a later segment first: once there is one, this one has stopped growing. */
        int64_t next = survey_tail(log, segment_at(log, *offset), 0).next;
        ssize_t got = read_segment(log, *offset, bytes, length, err);

        if (got != 0 || !next)
            return got;
        *offset = segment_start(log, next);
    }
}

int64_t capped_log_find_tail(struct capped_log log, int64_t lines, int64_t reach)
{
    char block[16 * 1024];
    struct error ignored;
    const int64_t end = capped_log_size(log);
    int64_t at = end;

    while (lines > 0 && at > 0 && end - at < reach) {
        int64_t from = segment_start(log, segment_at(log, at - 1));
        if (from < at - (int64_t)sizeof block)
            from = at - (int64_t)sizeof block;
        if (from < end - reach)
            from = end - reach;
        if (read_segment(log, from, block, (size_t)(at - from), &ignored) != at - from)
            break;
        /* A newline at the very end closes the last line and begins none. */
        for (; at > from; at--)
            if (block[at - 1 - from] == '\n' && at != end && --lines == 0)
                break;
    }
    return at;
}
