#include "daemon/head/report_lines.h"

#include "common/cleanup.h"
#include "proto/codec.h"
#include "proto/report_line.h"

#include <cjson/cJSON.h>

static int64_t whole_number(const cJSON *line, const char *name)
{
    double value = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(line, name));

    return value >= 0 && value < 1e15 ? (int64_t)value : 0;
}

static const char *text_member(const cJSON *line, const char *name)
{
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(line, name));
}

/* cJSON would print some numbers a digit short, so the metrics are cut from the line itself. */
static char *metrics_text(const char *line, const char *end, struct arena *arena)
{
    const char *at = memchr(line, '{', (size_t)(end - line));

    while (at && at < end && (*at == '{' || *at == ',')) {
        CLEANUP(codec_free_json)
        cJSON *name = cJSON_ParseWithLengthOpts(at + 1, (size_t)(end - at - 1), &at, false);
        const char *colon = cJSON_IsString(name) ? memchr(at, ':', (size_t)(end - at)) : NULL;
        if (!colon)
            break;
        CLEANUP(codec_free_json)
        cJSON *value = cJSON_ParseWithLengthOpts(colon + 1, (size_t)(end - colon - 1), &at, false);
        if (cJSON_IsObject(value) && strcmp(name->valuestring, REPORT_METRICS) == 0)
            return arena_strndup(arena, colon + 1, (size_t)(at - colon - 1));
        while (at < end && (unsigned char)*at <= ' ')
            at++;
    }
    return NULL;
}

static void read_line(const struct attempt_id *id, int64_t rank, const char *text, const char *end,
                      report_taker *take, void *context)
{
    CLEANUP(codec_free_json) cJSON *line = cJSON_ParseWithLength(text, (size_t)(end - text));
    CLEANUP(arena_free) struct arena arena = {0};

    if (!cJSON_IsObject(line) || memchr(text, '\0', (size_t)(end - text)))
        return;
    struct report report = {
        .id = *id,
        .rank = rank,
        .round = whole_number(line, REPORT_ROUND),
        .time = whole_number(line, REPORT_TIME),
        .step = whole_number(line, REPORT_STEP),
        .total_steps = whole_number(cJSON_GetObjectItemCaseSensitive(line, REPORT_METRICS),
                                    REPORT_TOTAL_STEPS),
        .checkpoint = text_member(line, REPORT_CHECKPOINT),
        .error = text_member(line, REPORT_ERROR),
    };
    if (report.checkpoint && rank == 0)
        report.metrics = metrics_text(text, end, &arena);
    take(context, &report);
}

static bool mentions(const char *text, const char *end, const char *quoted_name)
{
    return memmem(text, (size_t)(end - text), quoted_name, strlen(quoted_name));
}

/* Rounds only grow, so of the lines with nothing but metrics only the last is parsed. */
void report_lines_read(const struct attempt_id *id, int64_t rank, const char *text, size_t length,
                       report_taker *take, void *context)
{
    for (const char *end = text + length, *line_end; text < end; text = line_end + 1) {
        line_end = memchr(text, '\n', (size_t)(end - text));
        if (!line_end)
            line_end = end;
        if (end - line_end <= 1 || mentions(text, line_end, "\"" REPORT_CHECKPOINT "\"") ||
            mentions(text, line_end, "\"" REPORT_ERROR "\""))
            read_line(id, rank, text, line_end, take, context);
    }
}
