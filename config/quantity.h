/* quantity.h - amounts with fractions and units. Each parser takes the whole of its text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* "0.25" gives 250. A finer fraction is refused. */
bool thousandths_parse(const char *text, int64_t *thousandths);
/* "16G", "16 GB" and "16Gi" are all powers of 1024; a bare number is bytes. */
bool size_parse(const char *text, int64_t *bytes);

enum duration_form {
    DURATION_INVALID,
    DURATION_CLEAR,
    DURATION_BARE,     /* "90", read as seconds */
    DURATION_TWO_PARTS /* "10:00", which has no one reading */
};

enum duration_form duration_classify(const char *text, int64_t *ms);

/* Two rising numbers from 0 to 2^53 around the separator, or one number for both. */
bool range_parse(const char *text, const char *separator, int64_t *first, int64_t *last);
