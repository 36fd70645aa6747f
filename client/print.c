#include "client/print.h"

#include "common/cleanup.h"
#include "common/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>
#include <wchar.h>

enum {
    COLUMN_GAP = 2,
    NARROWEST_CUT = 6
};

void print_prepare(void)
{
    /* Otherwise a socket could take the place of a stream that was closed. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

PRINTF_LIKE(3, 0)
static void print_safely(FILE *out, const char *prefix, const char *format, va_list arguments)
{
    CLEANUP(buffer_free) struct buffer line = {0};
    struct termios mode;
    char *text;
    int length = vasprintf(&text, format, arguments);

    if (length < 0)
        abort();
    text_append_printable(&line, text, (size_t)length);
    free(text);
    /* While a job has the terminal, a newline does not return the carriage by itself. */
    bool raw = out == stderr && tcgetattr(STDERR_FILENO, &mode) == 0 && !(mode.c_oflag & OPOST);
    fprintf(out, "%s%s%s\n", prefix, buffer_text(&line), raw ? "\r" : "");
}

void remark(const char *format, ...)
{
    va_list arguments;

    fflush(stdout);
    va_start(arguments, format);
    print_safely(stderr, "trainctl: ", format, arguments);
    va_end(arguments);
}

void print_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_safely(stdout, "", format, arguments);
    va_end(arguments);
}

void print_field(const char *label, const char *value)
{
    if (value && *value)
        print_line("%s:%*s%s", label, 12 - (int)strlen(label), "", value);
}

void print_indented(const char *indent, const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n");
        print_line("%s%.*s", indent, (int)(length - (length && text[length - 1] == '\r')), text);
        text += length + (text[length] == '\n');
    }
}

/* How many bytes of printable text fit in `room` columns, and how many columns they take. */
static size_t measure(const char *text, int room, int *width)
{
    static bool ready;
    size_t at = 0, length = strlen(text);

    if (!ready)
        setlocale(LC_CTYPE, "C.UTF-8");
    ready = true;
    for (*width = 0; at < length;) {
        wchar_t c = L'?';
        size_t bytes = mbrtowc(&c, text + at, length - at, &(mbstate_t){0});
        int columns = wcwidth(c) < 0 ? 1 : wcwidth(c);
        if (*width + columns > room)
            break;
        *width += columns;
        at += bytes <= 4 ? bytes : 1;
    }
    return at;
}

void table_text(struct table *table, const char *text, enum colour colour)
{
    CLEANUP(buffer_free) struct buffer safe = {0};
    struct cell *cell = ARENA_APPEND(&table->arena, table->cells, table->cell_count);

    text = text && *text ? text : "-";
    text_append_printable(&safe, text, strlen(text));
    *cell = (struct cell){arena_strdup(&table->arena, safe.data), .colour = colour};
    measure(cell->text, INT32_MAX / 2, &cell->width);
}

void table_cell(struct table *table, const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    va_end(arguments);
    table_text(table, text, COLOUR_NONE);
    free(text);
}

void table_column(struct table *table, const char *heading)
{
    table_text(table, heading, COLOUR_BOLD);
    table->columns++;
}

void table_columns(struct table *table, const char *headings)
{
    for (char *rest = arena_strdup(&table->arena, headings); rest;)
        table_column(table, strsep(&rest, " "));
}

/* 0 if there is no limit. */
static int terminal_width(void)
{
    const char *columns = getenv("COLUMNS");
    struct winsize size;
    int64_t width;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
        return 0;
    return columns && text_to_integer(columns, 1, UINT16_MAX, &width) ? (int)width : size.ws_col;
}

static bool wants_colour(void)
{
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(refusal && *refusal) && terminal &&
           strcmp(terminal, "dumb") != 0;
}

/* Narrow the widest columns, and then drop the last ones. The first names the row, and stays whole.
 * Gives the number of columns that are left. */
static size_t fit(int *widths, size_t columns, int limit)
{
    int total = -COLUMN_GAP;

    for (size_t i = 0; i < columns; i++) {
        widths[i] = widths[i] > limit ? limit : widths[i];
        total += widths[i] + COLUMN_GAP;
    }
    while (total > limit && columns > 1) {
        size_t widest = 1;
        for (size_t i = 2; i < columns; i++)
            widest = widths[i] >= widths[widest] ? i : widest;
        if (widths[widest] > NARROWEST_CUT)
            widths[widest]--, total--;
        else
            total -= widths[--columns] + COLUMN_GAP;
    }
    return columns;
}

static void print_cell(const struct cell *cell, int room, bool last, bool coloured)
{
    bool cut = cell->width > room;
    int width;
    size_t bytes = measure(cell->text, room - cut, &width);

    coloured &= cell->colour != COLOUR_NONE;
    if (coloured)
        printf("\033[%dm", cell->colour);
    printf("%.*s%s%s", (int)bytes, cell->text, cut ? "…" : "", coloured ? "\033[0m" : "");
    if (last)
        putchar('\n');
    else
        printf("%*s", room - width - cut + COLUMN_GAP, "");
}

void table_print(const struct table *table)
{
    CLEANUP(free_pointer) int *widths = xcalloc(table->columns, sizeof *widths);
    bool coloured = wants_colour();
    int limit = terminal_width();

    for (size_t i = 0; i < table->cell_count; i++)
        if (table->cells[i].width > widths[i % table->columns])
            widths[i % table->columns] = table->cells[i].width;
    size_t shown = limit ? fit(widths, table->columns, limit) : table->columns;
    for (size_t i = 0; i < table->cell_count; i++) {
        size_t column = i % table->columns;
        if (column < shown)
            print_cell(&table->cells[i], widths[column], column + 1 == shown, coloured);
    }
}

void table_free(struct table *table)
{
    arena_free(&table->arena);
}

const char *numbers_text(struct arena *arena, struct numbers numbers)
{
    CLEANUP(buffer_free) struct buffer text = {0};

    for (size_t i = 0; i < numbers.count; i++)
        buffer_printf(&text, "%s%" PRId64, i ? "," : "", numbers.items[i]);
    return arena_strdup(arena, buffer_text(&text));
}

const char *strings_text(struct arena *arena, struct strings strings, const char *separator)
{
    CLEANUP(buffer_free) struct buffer text = {0};

    for (size_t i = 0; i < strings.count; i++)
        buffer_printf(&text, "%s%s", i ? separator : "", strings.items[i]);
    return arena_strdup(arena, buffer_text(&text));
}

struct short_text time_text(int64_t wall_ms)
{
    struct short_text out = {""};
    struct tm parts;

    if (wall_ms && localtime_r(&(time_t){wall_ms / 1000}, &parts))
        strftime(out.text, sizeof out.text, "%F %T", &parts);
    return out;
}

const char *shell_word(struct arena *arena, const char *text)
{
    CLEANUP(buffer_free) struct buffer quoted = {0};

    if (*text && !strpbrk(text, " \t\n\"'`$\\|&;<>()*?[]{}#~!"))
        return text;
    for (; *text; text++)
        buffer_append(&quoted, *text == '\'' ? "'\\''" : text, *text == '\'' ? 4 : 1);
    return arena_printf(arena, "'%s'", buffer_text(&quoted));
}
