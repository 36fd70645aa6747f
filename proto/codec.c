#include "proto/codec.h"

#include "common/cleanup.h"

#include <cjson/cJSON.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* cJSON holds numbers as doubles, which are exact up to here. */
#define LARGEST_INTEGER 9007199254740992.0

void codec_free_json(cJSON **json)
{
    cJSON_Delete(*json);
}

char *codec_finish_json(cJSON *json)
{
    char *text = cJSON_PrintUnformatted(json);

    cJSON_Delete(json);
    if (!text)
        abort();
    return text;
}

cJSON *codec_integer(int64_t value)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, value);
    return cJSON_CreateRaw(digits);
}

static cJSON *list_to_json(const struct codec_field *field, const char *owner)
{
    const void *member = owner + field->offset;
    const struct strings *strings = member;
    const struct numbers *numbers = member;
    size_t count = field->kind == CODEC_STRINGS   ? strings->count
                   : field->kind == CODEC_NUMBERS ? numbers->count
                                                  : *(const size_t *)(owner + field->count_offset);
    cJSON *list = count ? cJSON_CreateArray() : NULL;

    for (size_t i = 0; i < count; i++) {
        if (field->kind == CODEC_STRINGS) {
            cJSON_AddItemToArray(list, cJSON_CreateStringReference(strings->items[i]));
        } else if (field->kind == CODEC_NUMBERS) {
            cJSON_AddItemToArray(list, codec_integer(numbers->items[i]));
        } else {
            const char *item = *(const char *const *)member + i * field->schema->size;
            cJSON_AddItemToArray(list, codec_to_json(field->schema, item));
        }
    }
    return list;
}

/* NULL for a value that is left out. */
static cJSON *field_to_json(const struct codec_field *field, const char *owner)
{
    const void *member = owner + field->offset;
    const struct optional *optional = member;

    switch (field->kind) {
    case CODEC_INTEGER:
        return *(const int64_t *)member ? codec_integer(*(const int64_t *)member) : NULL;
    case CODEC_BOOLEAN:
        return *(const bool *)member ? cJSON_CreateTrue() : NULL;
    case CODEC_STRING:
        return *(char *const *)member ? cJSON_CreateStringReference(*(char *const *)member) : NULL;
    case CODEC_OPTIONAL:
        return optional->given ? codec_integer(optional->value) : NULL;
    case CODEC_OBJECT: {
        cJSON *object = codec_to_json(field->schema, member);
        if (object && object->child)
            return object;
        cJSON_Delete(object);
        return NULL;
    }
    default:
        return list_to_json(field, owner);
    }
}

cJSON *codec_to_json(const struct schema *schema, const void *value)
{
    cJSON *object = cJSON_CreateObject();

    for (size_t i = 0; i < schema->field_count; i++) {
        cJSON *member = field_to_json(&schema->fields[i], value);
        if (member)
            cJSON_AddItemToObjectCS(object, schema->fields[i].name, member);
    }
    return object;
}

static int integer_from_json(const cJSON *json, int64_t *value, struct error *err)
{
    if (!cJSON_IsNumber(json) || !(json->valuedouble <= LARGEST_INTEGER) ||
        json->valuedouble < -LARGEST_INTEGER ||
        (double)(int64_t)json->valuedouble != json->valuedouble)
        return error_set(err, EPROTO, "expected a whole number");
    *value = (int64_t)json->valuedouble;
    return 0;
}

static int string_from_json(const cJSON *json, struct arena *arena, const char **value,
                            struct error *err)
{
    if (!cJSON_IsString(json))
        return error_set(err, EPROTO, "expected a string");
    *value = arena_strdup(arena, json->valuestring);
    return 0;
}

static int list_from_json(const struct codec_field *field, const cJSON *json, struct arena *arena,
                          char *owner, struct error *err)
{
    /* An empty object takes three bytes to send, and its struct may take hundreds to hold. */
    enum {
        MOST_BYTES = 256 * 1024 * 1024
    };
    void *member = owner + field->offset;
    size_t size = field->kind == CODEC_ARRAY     ? field->schema->size
                  : field->kind == CODEC_STRINGS ? sizeof(char *)
                                                 : sizeof(int64_t);

    if (!cJSON_IsArray(json))
        return error_set(err, EPROTO, "expected a list");
    size_t count = (size_t)cJSON_GetArraySize(json);
    if (count > MOST_BYTES / size)
        return error_set(err, EPROTO, "the list is too long");
    char *next = arena_alloc(arena, count, size);
    if (field->kind == CODEC_STRINGS) {
        *(struct strings *)member = (struct strings){(const char **)next, count};
    } else if (field->kind == CODEC_NUMBERS) {
        *(struct numbers *)member = (struct numbers){(int64_t *)next, count};
    } else {
        *(void **)member = next;
        *(size_t *)(owner + field->count_offset) = count;
    }
    for (const cJSON *item = json->child; item; item = item->next, next += size) {
        int result =
            field->kind == CODEC_STRINGS   ? string_from_json(item, arena, (const char **)next, err)
            : field->kind == CODEC_NUMBERS ? integer_from_json(item, (int64_t *)next, err)
                                           : codec_from_json(field->schema, item, arena, next, err);
        if (result < 0)
            return result;
    }
    return 0;
}

static int field_from_json(const struct codec_field *field, const cJSON *json, struct arena *arena,
                           char *owner, struct error *err)
{
    void *member = owner + field->offset;

    if (field->kind == CODEC_OBJECT)
        return codec_from_json(field->schema, json, arena, member, err);
    if (!json)
        return field->required ? error_set(err, EPROTO, "missing") : 0;

    switch (field->kind) {
    case CODEC_INTEGER: {
        int64_t *value = member;
        int result = integer_from_json(json, value, err);
        if (result == 0 && field->last && (*value < 0 || *value > field->last))
            return error_set(err, EPROTO, "%" PRId64 " is unknown to traind " TRAIND_VERSION,
                             *value);
        return result;
    }
    case CODEC_BOOLEAN:
        *(bool *)member = cJSON_IsTrue(json);
        return cJSON_IsBool(json) ? 0 : error_set(err, EPROTO, "expected true or false");
    case CODEC_STRING:
        return string_from_json(json, arena, member, err);
    case CODEC_OPTIONAL:
        ((struct optional *)member)->given = true;
        return integer_from_json(json, &((struct optional *)member)->value, err);
    default:
        return list_from_json(field, json, arena, owner, err);
    }
}

static bool schema_has(const struct schema *schema, const char *name)
{
    for (size_t i = 0; i < schema->field_count; i++)
        if (strcmp(schema->fields[i].name, name) == 0)
            return true;
    return false;
}

int codec_from_json(const struct schema *schema, const cJSON *json, struct arena *arena,
                    void *value, struct error *err)
{
    memset(value, 0, schema->size);
    if (json && !cJSON_IsObject(json))
        return error_set(err, EPROTO, "expected an object");
    for (size_t i = 0; i < schema->field_count; i++) {
        const struct codec_field *field = &schema->fields[i];
        const cJSON *member = cJSON_GetObjectItemCaseSensitive(json, field->name);
        if (field_from_json(field, member, arena, value, err) < 0)
            return error_context(err, "%s", field->name);
    }
    for (const cJSON *member = json && schema->strict ? json->child : NULL; member;
         member = member->next)
        if (!schema_has(schema, member->string))
            return error_set(err, EPROTO,
                             "'%.64s' is unknown to traind " TRAIND_VERSION
                             "; upgrade it, or leave that out",
                             member->string);
    return 0;
}

char *codec_print(const struct schema *schema, const void *value)
{
    return codec_finish_json(codec_to_json(schema, value));
}

int codec_parse(const struct schema *schema, const char *text, size_t length, struct arena *arena,
                void *value, struct error *err)
{
    CLEANUP(codec_free_json) cJSON *json = cJSON_ParseWithLength(text, length);

    if (!json)
        return error_set(err, EPROTO, "it is not JSON");
    return codec_from_json(schema, json, arena, value, err);
}
