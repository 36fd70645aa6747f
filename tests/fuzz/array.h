/* array.h - what the targets for data files do with a source that opened. */
#pragma once

#include "tests/fuzz/fuzz.h"
#include "worker/data/source.h"

/* Every sample that the header promises lies within the file, and can be gathered. */
static inline void read_and_close(traind_source *source)
{
    const struct array *array = &source->array;
    size_t bytes = field_bytes(source->fields);
    traind_source *order;
    struct error err;

    if (source->length && bytes) {
        REQUIRE(array->data >= array->content.bytes &&
                (size_t)(array->data - array->content.bytes) +
                        array->stride * (size_t)(source->length - 1) + bytes <=
                    array->content.size);
        CLEANUP(free_pointer) unsigned char *row = xcalloc(1, bytes);
        REQUIRE(source_order(source, false, 0, &order) == 0);
        REQUIRE(source_gather(order, (struct span){0, source->length - 1, 1}, &row, NULL, &err) ==
                0);
        traind_source_close(order);
    }
    traind_source_close(source);
}
