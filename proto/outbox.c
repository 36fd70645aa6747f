#include "proto/outbox.h"

#include <unistd.h>

const char *outbox_unsent(const struct outbox *outbox, int reports, size_t *length)
{
    char found[OUTBOX_ROOM];
    ssize_t held = outbox->length > 0 && outbox->length <= OUTBOX_ROOM ? outbox->length : 0;
    ssize_t got = held ? pread(reports, found, (size_t)held, outbox->offset) : 0, sent = 0;

    while (sent < got && found[sent] == outbox->lines[sent])
        sent++;
    /* Another writer's line begins much as ours do. */
    while (sent < got && sent > 0 && outbox->lines[sent - 1] != '\n')
        sent--;
    *length = (size_t)(held - sent);
    return outbox->lines + sent;
}
