#include "common/log.h"

#include "common/cleanup.h"
#include "common/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

static bool writes_to_journal(void)
{
    struct stat stream;
    return getenv("JOURNAL_STREAM") && fstat(STDERR_FILENO, &stream) == 0 &&
           S_ISSOCK(stream.st_mode);
}

void log_line(enum log_level level, const char *format, ...)
{
    CLEANUP(buffer_free) struct buffer line = {0};
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    if (writes_to_journal()) {
        buffer_printf(&line, "<%d>", level);
    } else {
        char stamp[32];
        time_t now = time(NULL);
        strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &(struct tm){0}));
        buffer_printf(&line, "%s %s", stamp,
                      level == LOG_LEVEL_ERROR     ? "error: "
                      : level == LOG_LEVEL_WARNING ? "warning: "
                                                   : "");
    }
    text_append_printable(&line, message, strlen(message));
    buffer_append(&line, "\n", 1);
    fwrite(line.data, 1, line.length, stderr);
}
