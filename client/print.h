/* print.h - text for people. Whatever passes through here cannot steer the terminal. */
#pragma once

#include "common/arena.h"
#include "common/text.h"
#include "config/spec.h"

#include <stdio.h>

enum colour {
    COLOUR_NONE,
    COLOUR_BOLD = 1,
    COLOUR_DIM = 2,
    COLOUR_RED = 31,
    COLOUR_GREEN = 32,
    COLOUR_YELLOW = 33,
    COLOUR_BLUE = 34,
    COLOUR_MAGENTA = 35,
    COLOUR_CYAN = 36
};

/* Call it once, before anything is printed or opened. */
void print_prepare(void);

/* One line on standard error, behind "trainctl: ". */
void remark(const char *format, ...) PRINTF_LIKE(1, 2);
/* One line on standard output. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);
/* "label:  value" with the values lined up; nothing if the value is NULL or empty. */
void print_field(const char *label, const char *value);
/* Several lines, each behind the indent. */
void print_indented(const char *indent, const char *text);

/* A line on a terminal's standard error that is redrawn in place, and gives way to other text. */
void status_line_show(const char *text);
void status_line_clear(void);

/* Where text is drawn. */
struct canvas {
    FILE *out;
    int width, height; /* 0: no limit */
    bool coloured;
};

struct canvas canvas_of_stdout(void);
/* Trusted text, of any width. */
void canvas_put(const struct canvas *canvas, enum colour colour, const char *text);
/* Any text, cut to the width, and the end of the line. */
void canvas_line(const struct canvas *canvas, enum colour colour, const char *text);

struct cell {
    const char *text;
    int width;
    enum colour colour;
};

/* Cells are added row by row. On a terminal, the widest columns are cut until the table fits. */
struct table {
    struct arena arena;
    size_t columns;
    struct cell *cells;
    size_t cell_count;
};

/* Add a column, before any cell. */
void table_column(struct table *table, const char *heading);
/* Several, separated by spaces. */
void table_columns(struct table *table, const char *headings);
/* NULL or empty text shows as "-". */
void table_text(struct table *table, const char *text, enum colour colour);
void table_cell(struct table *table, const char *format, ...) PRINTF_LIKE(2, 3);
void table_draw(const struct table *table, const struct canvas *canvas);
/* On standard output. */
void table_print(const struct table *table);
void table_free(struct table *table);

/* "0,3" */
const char *numbers_text(struct arena *arena, struct numbers numbers);
const char *strings_text(struct arena *arena, struct strings strings, const char *separator);
/* Local time, to the second; empty for 0. */
struct short_text time_text(int64_t wall_ms);
/* A word that a shell reads back as this text. */
const char *shell_word(struct arena *arena, const char *text);
