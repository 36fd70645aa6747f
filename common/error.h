/* error.h - a failure in words: what failed, the value, and what to do.
 *
 * Functions return 0 or -errno, and fill the caller's struct error on failure.
 */
#pragma once

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

struct error {
    int code; /* a positive errno value */
    char message[1024];
};

void error_fill(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_fill_sys(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
/* Put "context: " before the message. */
void error_fill_context(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Always negative, in a form that lets static analysis see so. */
static inline int error_result(const struct error *err)
{
    int result = -err->code;
    return result < 0 ? result : -1;
}

/* Each fills err and gives -code; error_sys appends the system's reason. */
#define error_set(err, code, ...) (error_fill(err, code, __VA_ARGS__), error_result(err))
#define error_sys(err, code, ...) (error_fill_sys(err, code, __VA_ARGS__), error_result(err))
#define error_context(err, ...) (error_fill_context(err, __VA_ARGS__), error_result(err))
