/* unit.h - cmocka, with the headers that it needs before it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        const char *whole_text = (text);                                                           \
        if (!whole_text || !strstr(whole_text, part))                                              \
            fail_msg("\"%s\" lacks \"%s\"", whole_text ? whole_text : "(null)", part);             \
    } while (0)
