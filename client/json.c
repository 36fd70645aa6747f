#include "client/json.h"

#include "common/cleanup.h"
#include "common/text.h"
#include "proto/codec.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

void json_text(cJSON *object, const char *name, const char *text)
{
    cJSON_AddItemToObject(object, name, text ? cJSON_CreateString(text) : cJSON_CreateNull());
}

static cJSON *exact_integer(int64_t value)
{
    char digits[24];

    snprintf(digits, sizeof digits, "%" PRId64, value);
    return cJSON_CreateRaw(digits);
}

void json_integer(cJSON *object, const char *name, int64_t value)
{
    cJSON_AddItemToObject(object, name, exact_integer(value));
}

void json_optional(cJSON *object, const char *name, struct optional value)
{
    if (value.given)
        json_integer(object, name, value.value);
    else
        cJSON_AddNullToObject(object, name);
}

void json_nonzero(cJSON *object, const char *name, int64_t value)
{
    json_optional(object, name, (struct optional){value != 0, value});
}

void json_time(cJSON *object, const char *name, int64_t wall_ms)
{
    char text[40];
    struct tm parts;
    bool known = wall_ms && gmtime_r(&(time_t){wall_ms / 1000}, &parts) &&
                 strftime(text, sizeof text, "%FT%TZ", &parts);

    json_text(object, name, known ? text : NULL);
}

void json_numbers(cJSON *object, const char *name, struct numbers numbers)
{
    cJSON *array = cJSON_AddArrayToObject(object, name);

    for (size_t i = 0; i < numbers.count; i++)
        cJSON_AddItemToArray(array, exact_integer(numbers.items[i]));
}

void json_strings(cJSON *object, const char *name, struct strings strings)
{
    cJSON *array = cJSON_AddArrayToObject(object, name);

    for (size_t i = 0; i < strings.count; i++)
        cJSON_AddItemToArray(array, cJSON_CreateString(strings.items[i]));
}

bool json_is_object(const char *text)
{
    CLEANUP(codec_free_json) cJSON *parsed = text ? cJSON_ParseWithOpts(text, NULL, true) : NULL;
    return cJSON_IsObject(parsed);
}

cJSON *json_verbatim(const char *text)
{
    return json_is_object(text) ? cJSON_CreateRaw(text) : cJSON_CreateNull();
}

cJSON *json_element(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();

    cJSON_AddItemToArray(array, object);
    return object;
}

void json_append(struct buffer *out, cJSON *value)
{
    CLEANUP(free_pointer) char *text = codec_finish_json(value);
    CLEANUP(buffer_free) struct buffer valid = {0};
    size_t plain = 0;

    while (text[plain] >= ' ' && text[plain] <= '~')
        plain++;
    buffer_append(out, text, plain);
    /* cJSON lets through the controls from U+0080, and any control in verbatim text. */
    text_append_utf8(&valid, text + plain, strlen(text + plain));
    for (const unsigned char *at = (const unsigned char *)buffer_text(&valid); *at; at++)
        if (at[0] == 0xc2 && at[1] < 0xa0)
            buffer_printf(out, "\\u%04x", *++at);
        else
            buffer_append(out, *at < ' ' ? " " : (const char *)at, 1);
}

static void print_between(const char *before, cJSON *value, const char *after)
{
    CLEANUP(buffer_free) struct buffer text = {0};

    json_append(&text, value);
    printf("%s%s%s", before, text.data, after);
}

void json_print(cJSON *value)
{
    print_between("", value, "\n");
}

void json_print_element(size_t *printed, cJSON *value)
{
    print_between((*printed)++ ? ",\n " : "[", value, "");
}

void json_print_end(size_t printed)
{
    puts(printed ? "]" : "[]");
}

static const char *skip_space(const char *at)
{
    return at + strspn(at, " \t\r\n");
}

/* From a quote to just past its partner; NULL if there is none. */
static const char *skip_string(const char *at)
{
    for (at++; *(at += strcspn(at, "\"\\")) == '\\' && at[1];)
        at += 2;
    return *at == '"' ? at + 1 : NULL;
}

/* Finds only where a value ends; whoever uses the value finds out what it is. */
static const char *skip_value(const char *at)
{
    size_t depth = 0;

    if (!*at || !strchr("\"{[", *at))
        return at + strcspn(at, ",}] \t\r\n");
    do {
        at += strcspn(at, "\"{}[]");
        if (*at == '"') {
            at = skip_string(at);
        } else if (*at) {
            depth = *at == '{' || *at == '[' ? depth + 1 : depth - 1;
            at++;
        } else {
            at = NULL;
        }
    } while (at && depth);
    return at;
}

struct json_members json_split(struct arena *arena, const char *text)
{
    struct json_members members = {0};

    if (!text || *(text = skip_space(text)) != '{')
        return members;
    do {
        const char *key = skip_space(text + 1), *key_end = *key == '"' ? skip_string(key) : NULL;
        if (!key_end || *(text = skip_space(key_end)) != ':')
            return (struct json_members){0};
        const char *value = skip_space(text + 1);
        size_t key_length = (size_t)(key_end - key);
        const char *name = memchr(key, '\\', key_length)
                               ? json_plain(arena, arena_strndup(arena, key, key_length))
                               : arena_strndup(arena, key + 1, key_length - 2);
        if (!(text = skip_value(value)) || text == value)
            return (struct json_members){0};
        *ARENA_APPEND(arena, members.items, members.count) =
            (struct json_member){name, arena_strndup(arena, value, (size_t)(text - value))};
    } while (*(text = skip_space(text)) == ',');
    return *text == '}' ? members : (struct json_members){0};
}

const char *json_find(struct json_members members, const char *name)
{
    for (size_t i = 0; i < members.count; i++)
        if (strcmp(members.items[i].name, name) == 0)
            return members.items[i].text;
    return NULL;
}

bool json_number(const char *text, double *number)
{
    char *end;

    if (!text)
        return false;
    bool quoted = *text == '"';
    *number = strtod(text + quoted, &end);
    return end > text + quoted && *end == (quoted ? '"' : '\0');
}

const char *json_plain(struct arena *arena, const char *text)
{
    if (!text || *text != '"')
        return text;
    CLEANUP(codec_free_json) cJSON *string = cJSON_Parse(text);
    return string ? arena_strdup(arena, cJSON_GetStringValue(string)) : text;
}

const char *json_brief(struct arena *arena, const char *text)
{
    if (text && strchr("-0123456789", *text) && strpbrk(text, ".eE"))
        return arena_printf(arena, "%.6g", strtod(text, NULL));
    return json_plain(arena, text);
}
