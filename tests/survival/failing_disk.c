/* failing_disk.c - preloaded into a head, it fails writes and syncs of the store.
 *
 * The file $FAILING_DISK holds two numbers: how many to let through, and how many to fail after
 * that. It is counted down as they happen, so a test can set it and watch it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

static bool should_fail(int fd)
{
    static int64_t *counts;
    char link[32], path[4096] = "";

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/store.db"))
        return false;
    if (!counts) {
        const char *name = getenv("FAILING_DISK");
        counts = mmap(NULL, 2 * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED,
                      open(name ? name : "", O_RDWR | O_CLOEXEC), 0);
    }
    if (counts[0] > 0) {
        counts[0]--;
        return false;
    }
    if (counts[1] <= 0)
        return false;
    counts[1]--;
    errno = ENOSPC;
    return true;
}

EXPORT ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset)
{
    return should_fail(fd) ? -1 : syscall(SYS_pwrite64, fd, bytes, length, offset);
}

EXPORT int fdatasync(int fd)
{
    return should_fail(fd) ? -1 : (int)syscall(SYS_fdatasync, fd);
}

EXPORT int fsync(int fd)
{
    return should_fail(fd) ? -1 : (int)syscall(SYS_fsync, fd);
}
