#include "common/dying.h"

#include "common/cleanup.h"
#include "common/file.h"
#include "common/memory.h"

#include <signal.h>
#include <string.h>

enum {
    STATUS_LIMIT = 1 << 20
};

bool process_is_dying(pid_t pid)
{
    CLEANUP(free_pointer) char *path = xasprintf("/proc/%d/status", pid);
    CLEANUP(buffer_free) struct buffer status = {0};

    file_read(path, STATUS_LIMIT, &status, &(struct error){0});
    const char *text = buffer_text(&status), *pending = strstr(text, "\nShdPnd:");
    return strstr(text, "\nState:\tZ") ||
           (pending && strtoull(strchr(pending, ':') + 1, NULL, 16) >> (SIGKILL - 1) & 1);
}
