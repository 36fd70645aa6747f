/* queues.c - the `queues` list of a cluster file. */
#include "common/text.h"
#include "config/reader.h"

#include <string.h>

static int read_queue(struct reader *reader, const struct key *key, const struct value *entry,
                      struct queue_spec *queue)
{
    if (reader_entry(reader, key->keys, entry, queue) < 0)
        return error_result(reader->err);
    if (!queue->name)
        return error_at(reader->err, entry->place,
                        "a queue has no name; add one, as in 'name: short'");
    if (queue->max_time_ms && queue->default_time_ms > queue->max_time_ms)
        return error_at(reader->err, reader_origin(reader, &queue->default_time_ms),
                        "queues.default_time is %s, which is over the queue's max_time of %s; "
                        "change one of them",
                        text_duration(queue->default_time_ms).text,
                        text_duration(queue->max_time_ms).text);
    return 0;
}

/* The field is the whole cluster. */
static int read_queues(struct reader *reader, const struct key *key, const struct value *value,
                       void *field)
{
    struct cluster_spec *cluster = field;

    if (value->kind != VALUE_LIST && !value_is_blank(value) && !value_is_null(value))
        return refuse_value(reader, key, value);
    if (value->count > MAX_QUEUES)
        return error_at(reader->err, value->place, "queues passes the limit of %d", MAX_QUEUES);
    cluster->queues = arena_alloc(reader->arena, value->count, sizeof *cluster->queues);
    cluster->queue_count = value->count;
    for (size_t i = 0; i < value->count; i++) {
        struct queue_spec *queue = &cluster->queues[i];

        if (read_queue(reader, key, value->items[i], queue) < 0)
            return error_result(reader->err);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(cluster->queues[earlier].name, queue->name) == 0)
                return refuse_repeat(reader,
                                     arena_printf(&reader->scratch, "the queue '%s'", queue->name),
                                     value->items[earlier]->place, value->items[i]->place);
    }
    return 0;
}

const struct type queues_type = {.read = read_queues,
                                 .expects = "a list, with each entry begun as in '- name: short'"};
