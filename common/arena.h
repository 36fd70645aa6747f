/* arena.h - many allocations with one lifetime, such as a parsed file or a message. */
#pragma once

#include "common/error.h"

#include <stddef.h>

/* Zero is an empty arena. */
struct arena {
    struct arena_block *blocks;
};

/* Zeroed memory for count items. */
void *arena_alloc(struct arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
/* Room for item number `count` in an array that only this function has grown. */
void *arena_grow(struct arena *arena, void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));
/* NULL gives NULL. */
char *arena_strdup(struct arena *arena, const char *text);
char *arena_strndup(struct arena *arena, const char *text, size_t length);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
void arena_free(struct arena *arena);

/* Lengthen `items`, counted by `count`, by one zeroed item, and give its address. */
#define ARENA_APPEND(arena, items, count)                                                          \
    ((items) = arena_grow(arena, (void *)(items), count, sizeof *(items)), &(items)[(count)++])
