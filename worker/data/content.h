/* content.h - the bytes of a data file, and the array that its header describes. */
#pragma once

#include "worker/data/source.h"

struct array_header {
    DLDataType dtype;
    bool big_endian, fortran;
    int ndim; /* with the one that counts samples */
    int64_t shape[TRAIND_MAX_DIMENSIONS + 1];
    size_t data_offset;
};

int content_map(const char *path, struct content *content, struct error *err);
/* If the content is gzipped, replace it with what it holds. */
int content_unpack(struct content *content, struct error *err);
void content_free(struct content *content);
bool content_starts_with(const struct content *content, const char *magic);

#define NPY_MAGIC "\x93NUMPY"

int npy_read_header(const struct content *content, struct array_header *header, struct error *err);
