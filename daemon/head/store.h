/* store.h - the head's SQLite file.
 *
 * The first write opens a transaction, and store_commit ends it. A statement that fails spoils
 * the transaction: later writes do nothing, and store_commit gives the error. So callers check
 * only there, and a read that found nothing is trusted only if store_check passes.
 */
#pragma once

#include "common/cleanup.h"
#include "common/error.h"
#include "common/memory.h"

#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

struct store;

/* Makes it, or migrates it forward, as needed. */
int store_open(const char *path, struct store **store, struct error *err);
void store_close(struct store *store);
/* On failure nothing of the transaction is kept. */
int store_commit(struct store *store, struct error *err);
int store_check(const struct store *store, struct error *err);
void store_spoil(struct store *store, const struct error *err);
/* Copy a little more of the store to `path`, between transactions. Gives 1 once the file is whole,
 * marked as a backup, and has every commit so far. Until then each call must name the same path. */
int store_copy_more(struct store *store, const char *path, struct error *err);
void store_copy_abandon(struct store *store);

struct sql_value {
    int type;
    int64_t integer;
    double real;
    const char *text;
};

/* clang-format off */
#define SQL_INT(value) {SQLITE_INTEGER, .integer = (value)}
#define SQL_REAL(value) {SQLITE_FLOAT, .real = (value)} /* NaN is NULL */
#define SQL_TEXT(value) {SQLITE_TEXT, .text = (value)}
/* clang-format on */

struct rows {
    struct store *store;
    sqlite3_stmt *statement;
};

/* `sql` is a literal, whose statement is kept; only one use of it may be open at a time. */
struct rows store_query(struct store *store, const char *sql, const struct sql_value *values);
void store_execute(struct store *store, const char *sql, const struct sql_value *values);
bool rows_next(struct rows *rows);
void rows_close(struct rows *rows);
int64_t rows_int(const struct rows *rows, int column);
/* Valid until the next row. */
const char *rows_text(const struct rows *rows, int column);

/* Each takes the SQL, then a value for each of its parameters. */
#define SQL_ARGUMENTS(sql, ...) sql, ((const struct sql_value[]){__VA_ARGS__})
#define STORE_WRITE(store, ...) store_execute(store, SQL_ARGUMENTS(__VA_ARGS__, {0}))
#define STORE_READ(rows, store, ...)                                                               \
    CLEANUP(rows_close) struct rows rows = store_query(store, SQL_ARGUMENTS(__VA_ARGS__, {0}))
