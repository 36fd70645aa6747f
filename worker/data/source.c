/* source.c - fields, the life of a source, and the sources that the program's memory holds. */
#include "worker/data/source.h"

#include "common/memory.h"
#include "worker/data/content.h"
#include "worker/data/order.h"
#include "worker/devices/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FIELD_BYTES (INT64_C(1) << 40)

size_t field_bytes(const traind_field *field)
{
    size_t bytes = field->dtype.bits / 8;

    for (int i = 0; i < field->ndim; i++)
        bytes *= field->shape[i];
    return bytes;
}

int field_check(const traind_field *field, struct error *err)
{
    if (!field || !field->name || !*field->name)
        return error_set(err, EINVAL, "a field has no name; give each one");
    if (field->dtype.lanes != 1 || field->dtype.bits == 0 || field->dtype.bits % 8)
        return error_set(err, EINVAL,
                         "field '%s' has a dtype of %d bits and %d lanes; use whole bytes and "
                         "one lane, such as TRAIND_FLOAT32",
                         field->name, field->dtype.bits, field->dtype.lanes);
    if (field->ndim < 0 || field->ndim > TRAIND_MAX_DIMENSIONS)
        return error_set(err, EINVAL, "field '%s' has %d dimensions; use 0 to %d", field->name,
                         field->ndim, TRAIND_MAX_DIMENSIONS);

    int64_t bytes = field->dtype.bits / 8;
    for (int i = 0; i < field->ndim; i++) {
        int64_t extent = field->shape[i];
        if (extent < 0)
            return error_set(err, EINVAL,
                             "dimension %d of field '%s' is %" PRId64 "; use 0 or more", i,
                             field->name, extent);
        if (extent > MAX_FIELD_BYTES / bytes)
            return error_set(err, EFBIG, "one sample of field '%s' is past the limit of 1T",
                             field->name);
        bytes *= extent ? extent : 1;
    }
    return 0;
}

int fields_add(traind_field **fields, int *count, const traind_field *field, struct error *err)
{
    if (field_check(field, err) < 0)
        return error_result(err);
    if (*count == TRAIND_MAX_FIELDS)
        return error_set(err, E2BIG, "field '%s' is past the limit of %d fields", field->name,
                         TRAIND_MAX_FIELDS);
    for (int i = 0; i < *count; i++)
        if (strcmp((*fields)[i].name, field->name) == 0)
            return error_set(err, EINVAL, "two fields are named '%s'; rename one", field->name);

    *fields = xreallocarray(*fields, *count + 1, sizeof **fields);
    traind_field *copy = &(*fields)[(*count)++];
    *copy = (traind_field){xstrdup(field->name), field->dtype, field->ndim, {0}};
    memcpy(copy->shape, field->shape, field->ndim * sizeof *field->shape);
    return 0;
}

void fields_free(traind_field *fields, int count)
{
    for (int i = 0; i < count; i++)
        free((char *)fields[i].name);
    free(fields);
}

traind_source *source_new(enum source_kind kind, int64_t length)
{
    traind_source *source = xcalloc(1, sizeof *source);

    source->references = 1;
    source->kind = kind;
    source->length = length;
    source->fingerprint = hash_pair(0, length);
    return source;
}

traind_source *source_hold(traind_source *source)
{
    source->references++;
    return source;
}

int source_finish(traind_source *made, int result, traind_source **source)
{
    *source = result == 0 ? made : NULL;
    if (result != 0)
        traind_source_close(made);
    return result;
}

void traind_source_close(traind_source *source)
{
    if (!source || --source->references > 0)
        return;
    for (int i = 0; i < source->child_count; i++)
        traind_source_close(source->children[i]);
    fields_free(source->fields, source->field_count);
    content_free(&source->array.content);
    free((void *)source->children);
    free(source->starts);
    free(source->indices);
    free(source);
}

static int check_count(int64_t count, struct error *err)
{
    if (count < 0 || count > MAX_SAMPLES)
        return error_set(err, EINVAL,
                         "the sample count is %" PRId64 "; use 0 to 2^62. A stream of unknown "
                         "length cannot be shared among ranks: give it a count per epoch, and "
                         "read each sample by its index",
                         count);
    return 0;
}

int traind_source_array(const traind_field *field, const void *data, int64_t count,
                        traind_source **source)
{
    struct error *err = last_error();

    *source = NULL;
    if (field_check(field, err) < 0 || check_count(count, err) < 0)
        return error_result(err);
    size_t stride = field_bytes(field);
    if (stride && count > PTRDIFF_MAX / (int64_t)stride)
        return error_set(err, EINVAL, "%" PRId64 " samples of field '%s' cannot fit in memory",
                         count, field->name);
    if (!data && count && stride)
        return error_set(err, EINVAL, "the data of field '%s' is NULL", field->name);

    traind_source *made = source_new(SOURCE_ARRAY, count);
    made->array = (struct array){.data = data, .stride = stride};
    return source_finish(made, fields_add(&made->fields, &made->field_count, field, err), source);
}

int traind_source_callback(const traind_field *fields, int field_count, int64_t count,
                           traind_read_sample read, void *context, traind_source **source)
{
    struct error *err = last_error();

    *source = NULL;
    if (!fields || field_count < 1 || !read)
        return error_set(err, EINVAL, "a callback source needs a function and at least one field");
    if (check_count(count, err) < 0)
        return error_result(err);

    traind_source *made = source_new(SOURCE_CALLBACK, count);
    made->read = read;
    made->context = context;
    made->calls_user = true;
    int result = 0;
    for (int i = 0; i < field_count && result == 0; i++)
        result = fields_add(&made->fields, &made->field_count, &fields[i], err);
    return source_finish(made, result, source);
}

int64_t traind_source_length(const traind_source *source)
{
    return source->length;
}

int traind_source_field_count(const traind_source *source)
{
    return source->field_count;
}

const traind_field *traind_source_field(const traind_source *source, int index)
{
    return index >= 0 && index < source->field_count ? &source->fields[index] : NULL;
}
