/* npy.c - the header of a NumPy file: a version, a length, and a Python dict of three keys. */
#include "common/cleanup.h"
#include "common/memory.h"
#include "worker/data/content.h"

#include <ctype.h>
#include <string.h>

enum {
    MAX_HEADER = 65536
};

static bool take(const char **text, const char *token)
{
    *text += strspn(*text, " \t\r\n");
    if (strncmp(*text, token, strlen(token)) != 0)
        return false;
    *text += strlen(token);
    return true;
}

/* A short quoted string of printable characters. */
static bool take_string(const char **text, char *out, size_t size)
{
    if (!take(text, "'") && !take(text, "\""))
        return false;
    char quote = (*text)[-1];
    for (size_t length = 0; length < size && **text >= ' ' && **text <= '~'; length++) {
        out[length] = *(*text)++;
        if (out[length] == quote) {
            out[length] = '\0';
            return true;
        }
    }
    return false;
}

static int damaged(struct error *err)
{
    return error_set(err, EINVAL, "its header is damaged; write it again with numpy.save");
}

static int take_dtype(const char **text, struct array_header *header, struct error *err)
{
    static const struct {
        const char *name;
        uint8_t code, bits;
    } types[] = {{"b1", 6, 8},           {"i1", kDLInt, 8},       {"i2", kDLInt, 16},
                 {"i4", kDLInt, 32},     {"i8", kDLInt, 64},      {"u1", kDLUInt, 8},
                 {"u2", kDLUInt, 16},    {"u4", kDLUInt, 32},     {"u8", kDLUInt, 64},
                 {"f2", kDLFloat, 16},   {"f4", kDLFloat, 32},    {"f8", kDLFloat, 64},
                 {"c8", kDLComplex, 64}, {"c16", kDLComplex, 128}};
    char name[32] = "";

    if (take(text, "["))
        return error_set(err, ENOTSUP, "its dtype is structured; save each field as its own file");
    if (!take_string(text, name, sizeof name) || !*name)
        return damaged(err);
    header->big_endian = *name == '>';
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcmp(name + (strchr("<>|=", *name) != NULL), types[i].name) == 0) {
            header->dtype = TRAIND_DTYPE(types[i].code, types[i].bits);
            return 0;
        }
    return error_set(err, ENOTSUP,
                     "its dtype is '%s'; save booleans, integers, floats or complex numbers, with "
                     "rows of equal length",
                     name);
}

static int take_shape(const char **text, struct array_header *header, struct error *err)
{
    if (!take(text, "("))
        return damaged(err);
    for (header->ndim = 0; !take(text, ")"); take(text, ",")) {
        char *end;

        if (!isdigit((unsigned char)**text))
            return damaged(err);
        if (header->ndim > TRAIND_MAX_DIMENSIONS)
            return error_set(err, E2BIG, "its samples are past the limit of %d dimensions",
                             TRAIND_MAX_DIMENSIONS);
        header->shape[header->ndim++] = strtoll(*text, &end, 10);
        *text = end + (*end == 'L'); /* Python 2 marked long integers */
    }
    return 0;
}

static int parse_dict(const char *text, struct array_header *header, struct error *err)
{
    unsigned seen = 0;

    if (!take(&text, "{"))
        return damaged(err);
    for (; !take(&text, "}"); take(&text, ",")) {
        char key[32] = "";
        int result = 0;

        if (!take_string(&text, key, sizeof key) || !take(&text, ":"))
            return damaged(err);
        if (strcmp(key, "descr") == 0) {
            seen |= 1;
            result = take_dtype(&text, header, err);
        } else if (strcmp(key, "shape") == 0) {
            seen |= 2;
            result = take_shape(&text, header, err);
        } else if (strcmp(key, "fortran_order") == 0) {
            seen |= 4;
            header->fortran = take(&text, "True");
            if (!header->fortran && !take(&text, "False"))
                return damaged(err);
        } else {
            return damaged(err);
        }
        if (result < 0)
            return result;
    }
    return seen == 7 ? 0 : damaged(err);
}

int npy_read_header(const struct content *content, struct array_header *header, struct error *err)
{
    const unsigned char *bytes = content->bytes;

    if (content_starts_with(content, "PK"))
        return error_set(err, EINVAL,
                         "it is a zip archive such as .npz; unzip it, and pass a .npy");
    if (!content_starts_with(content, NPY_MAGIC))
        return error_set(err, EINVAL, "it is not a .npy file; write one with numpy.save");
    if (content->size < 12)
        return error_set(err, EINVAL, "it is truncated in its header; copy it again");
    if (bytes[6] < 1 || bytes[6] > 3)
        return error_set(err, ENOTSUP, "its format version is %d; use 1 to 3", bytes[6]);

    size_t start = bytes[6] == 1 ? 10 : 12, length = 0;
    for (size_t at = start; at > 8; at--)
        length = length << 8 | bytes[at - 1];
    if (length > MAX_HEADER)
        return damaged(err);
    if (start + length > content->size)
        return error_set(err, EINVAL, "it is truncated in its header; copy it again");
    header->data_offset = start + length;

    CLEANUP(free_pointer) char *text = xasprintf("%.*s", (int)length, bytes + start);
    return parse_dict(text, header, err);
}
