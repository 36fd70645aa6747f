#include "tests/fuzz/fuzz.h"

#include "common/file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

static char directory[] = "/dev/shm/traind-fuzz-XXXXXX";

void fuzz_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
    abort();
}

static void remove_directory(void)
{
    struct error ignored;
    directory_remove(directory, &ignored);
}

const char *fuzz_directory(void)
{
    static bool made;

    if (!made)
        REQUIRE(mkdtemp(directory) && atexit(remove_directory) == 0);
    made = true;
    return directory;
}

const char *fuzz_file(const char *name, const void *bytes, size_t size)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", fuzz_directory(), name);
    CLEANUP(close_fd) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && file_write_all(fd, bytes, size) == 0);
    return path;
}

char *fuzz_text(const uint8_t *data, size_t size)
{
    return memcpy(xcalloc(size + 1, 1), data, size);
}

bool fuzz_accepted(int result, const struct error *err)
{
    REQUIRE(result >= 0 || (err->code > 0 && err->message[0]));
    return result >= 0;
}

/* An input may name any file, and must not get to read the machine's. The linker puts this in
 * file_read's place. */
__typeof__(file_read) __real_file_read, __wrap_file_read;

int __wrap_file_read(const char *path, size_t limit, struct buffer *out, struct error *err)
{
    if (strncmp(path, directory, strlen(directory)) != 0 || strstr(path, ".."))
        return error_sys(err, ENOENT, "cannot read '%s'", path);
    return __real_file_read(path, limit, out, err);
}
