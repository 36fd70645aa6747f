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

static bool status_line_shown;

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
    status_line_clear();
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

static struct canvas canvas_of(FILE *out)
{
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM"),
               *columns = getenv("COLUMNS");
    struct winsize size;
    int64_t width;

    if (ioctl(fileno(out), TIOCGWINSZ, &size) < 0)
        return (struct canvas){.out = out};
    if (!columns || !text_to_integer(columns, 1, UINT16_MAX, &width))
        width = size.ws_col;
    return (struct canvas){out, (int)width, size.ws_row,
                           !(refusal && *refusal) && terminal && strcmp(terminal, "dumb") != 0};
}

struct canvas canvas_of_stdout(void)
{
    return canvas_of(stdout);
}

static void put_bytes(const struct canvas *canvas, enum colour colour, const char *text,
                      size_t length, const char *more)
{
    if (canvas->coloured && colour != COLOUR_NONE)
        fprintf(canvas->out, "\033[%dm%.*s%s\033[0m", colour, (int)length, text, more);
    else
        fprintf(canvas->out, "%.*s%s", (int)length, text, more);
}

void canvas_put(const struct canvas *canvas, enum colour colour, const char *text)
{
    put_bytes(canvas, colour, text, strlen(text), "");
}

/* Gives the number of columns used. */
static int put_cell(const struct canvas *canvas, const struct cell *cell, int room)
{
    bool cut = cell->width > room;
    int width;
    size_t length = measure(cell->text, room - cut, &width);

    put_bytes(canvas, cell->colour, cell->text, length, cut ? "…" : "");
    return width + cut;
}

static void put_safely(const struct canvas *canvas, enum colour colour, const char *text)
{
    CLEANUP(table_free) struct table one = {0};

    table_text(&one, text, colour);
    put_cell(canvas, one.cells, canvas->width > 0 ? canvas->width : one.cells->width);
}

void canvas_line(const struct canvas *canvas, enum colour colour, const char *text)
{
    if (*text)
        put_safely(canvas, colour, text);
    fputc('\n', canvas->out);
}

void status_line_show(const char *text)
{
    struct canvas canvas = canvas_of(stderr);

    fflush(stdout);
    status_line_clear();
    /* The last column would wrap on some terminals, and then could not be cleared. */
    canvas.width = (canvas.width > 1 ? canvas.width : 80) - 1;
    put_safely(&canvas, COLOUR_DIM, text);
    status_line_shown = true;
}

void status_line_clear(void)
{
    if (status_line_shown)
        fputs("\r\033[K", stderr);
    status_line_shown = false;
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

void table_draw(const struct table *table, const struct canvas *canvas)
{
    CLEANUP(free_pointer) int *widths = xcalloc(table->columns, sizeof *widths);

    for (size_t i = 0; i < table->cell_count; i++)
        if (table->cells[i].width > widths[i % table->columns])
            widths[i % table->columns] = table->cells[i].width;
    size_t shown = canvas->width ? fit(widths, table->columns, canvas->width) : table->columns;
    for (size_t i = 0; i < table->cell_count; i++) {
        size_t column = i % table->columns;
        if (column >= shown)
            continue;
        int used = put_cell(canvas, &table->cells[i], widths[column]);
        if (column + 1 == shown)
            fputc('\n', canvas->out);
        else
            fprintf(canvas->out, "%*s", widths[column] - used + COLUMN_GAP, "");
    }
}

void table_print(const struct table *table)
{
    struct canvas canvas = canvas_of_stdout();
    table_draw(table, &canvas);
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
