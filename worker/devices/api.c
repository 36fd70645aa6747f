/* api.c - the conventions that all public functions share. */
#include "worker/devices/worker.h"

#include <errno.h>
#include <string.h>

enum {
    LARGEST_OPTIONS = 4096
};

const char *traind_version(void)
{
    return TRAIND_VERSION;
}

struct error *last_error(void)
{
    static _Thread_local struct error error;
    return &error;
}

const char *traind_last_error(void)
{
    return last_error()->message;
}

int options_read(void *ours, size_t size, const void *theirs, const char *initialiser,
                 struct error *err)
{
    memset(ours, 0, size);
    if (!theirs)
        return 0;
    size_t given = *(const size_t *)theirs;
    if (given < sizeof given || given > LARGEST_OPTIONS)
        return error_set(err, EINVAL, "the size field is %zu; initialise the struct with %s", given,
                         initialiser);
    for (size_t at = size; at < given; at++)
        if (((const char *)theirs)[at])
            return error_set(err, ENOTSUP,
                             "the program sets an option that libtraind " TRAIND_VERSION
                             " does not have; upgrade the library");
    memcpy(ours, theirs, given < size ? given : size);
    return 0;
}
