#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

PRINTF_LIKE(4, 0)
static void compose(struct error *err, int code, const char *suffix, const char *format,
                    va_list arguments)
{
    /* The arguments may point into err itself. */
    struct error next = {.code = code};
    size_t length = (size_t)vsnprintf(next.message, sizeof next.message, format, arguments);

    if (suffix && length < sizeof next.message)
        snprintf(next.message + length, sizeof next.message - length, ": %.1000s", suffix);
    *err = next;
}

void error_fill(struct error *err, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, code, NULL, format, arguments);
    va_end(arguments);
}

void error_fill_sys(struct error *err, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, code, strerror(code), format, arguments);
    va_end(arguments);
}

void error_fill_context(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, err->code, err->message, format, arguments);
    va_end(arguments);
}
