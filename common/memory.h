/* memory.h - small allocations, which abort when memory is gone.
 *
 * Anything whose size a user chooses (a batch, a file) uses malloc and reports the failure.
 */
#pragma once

#include "common/error.h"

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Formatting into a stack buffer of this size first spares most texts a pass to measure them. */
enum {
    USUAL_PRINTF_SIZE = 256
};

void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *items, size_t count, size_t size) __attribute__((returns_nonnull));
/* NULL gives NULL. */
char *xstrdup(const char *text);
char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
