#include "common/arena.h"

#include "common/cleanup.h"
#include "common/memory.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum {
    FIRST_BLOCK = 256,
    LARGEST_SHARED_BLOCK = 64 * 1024
};

struct arena_block {
    struct arena_block *next;
    size_t size, used;
    alignas(max_align_t) char bytes[];
};

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    if (size && count > SIZE_MAX / 2 / size)
        abort();
    size_t needed = (count * size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    struct arena_block *block = arena->blocks;

    if (!block || block->size - block->used < needed) {
        size_t room = block ? block->size * 2 : FIRST_BLOCK;
        if (room > LARGEST_SHARED_BLOCK)
            room = LARGEST_SHARED_BLOCK;
        if (room < needed)
            room = needed;
        block = xcalloc(1, sizeof *block + room);
        block->size = room;
        block->next = arena->blocks;
        arena->blocks = block;
    }
    block->used += needed;
    return block->bytes + block->used - needed;
}

void *arena_grow(struct arena *arena, void *items, size_t count, size_t size)
{
    /* The capacity is the next power of two, so it need not be stored. */
    if (count & (count - 1))
        return items;
    void *grown = arena_alloc(arena, count ? count * 2 : 1, size);
    return count ? memcpy(grown, items, count * size) : grown;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return text ? arena_strndup(arena, text, strlen(text)) : NULL;
}

char *arena_strndup(struct arena *arena, const char *text, size_t length)
{
    return memcpy(arena_alloc(arena, length + 1, 1), text, length);
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    char usual[USUAL_PRINTF_SIZE];
    va_list arguments;

    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(usual, sizeof usual, format, arguments) + 1;
    va_end(arguments);
    if (size && size <= sizeof usual)
        return arena_strndup(arena, usual, size - 1);

    char *text = arena_alloc(arena, size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}
