/* Capped logs, and users' bytes as text. */
#include "common/arena.h"
#include "common/capped_log.h"
#include "common/cleanup.h"
#include "common/file.h"
#include "common/memory.h"
#include "common/text.h"
#include "tests/unit/unit.h"

enum {
    LIMIT = 64 * 1024,
    LINE = 100
};

static char byte_at(int64_t offset)
{
    return (char)(offset % LINE == LINE - 1 ? '\n' : 'a' + offset / LINE % 26);
}

static void a_log_past_its_limit_keeps_its_start_and_its_end(void **state)
{
    (void)state;
    char directory[] = "/tmp/traind-test-XXXXXX", block[7 * LINE];
    CLEANUP(free_pointer) char *path = xasprintf("%s/log", mkdtemp(directory));
    struct capped_log log = {path, LIMIT};
    int64_t size = 0, kept = 0, gaps = 0;
    struct error err;

    for (; size < 5 * LIMIT; size += (int64_t)sizeof block) {
        for (size_t i = 0; i < sizeof block; i++)
            block[i] = byte_at(size + (int64_t)i);
        assert_int_equal(capped_log_write(log, size, block, sizeof block, &err), 0);
    }
    assert_int_equal(capped_log_size(log), size);
    for (int64_t offset = 0, expected = 0; offset < size; expected = offset) {
        ssize_t got = capped_log_read(log, &offset, block, sizeof block, &err);
        assert_true(got > 0);
        if (offset != expected)
            assert_int_equal(expected, LIMIT / 2);
        gaps += offset != expected;
        for (ssize_t i = 0; i < got; i++, kept++)
            assert_int_equal(block[i], byte_at(offset++));
    }
    assert_int_equal(gaps, 1);
    assert_in_range(kept, LIMIT * 7 / 8, LIMIT);
    assert_int_equal(capped_log_find_tail(log, 50, LIMIT), size - 50 * LINE);
    assert_int_equal(directory_remove(directory, &err), 0);
}

static void stray_bytes_and_escapes_stay_text(void **state)
{
    (void)state;
    const char bytes[] = "caf\xc3\xa9 \xff\x1b[2J\xed\xa0\x80";
    CLEANUP(buffer_free) struct buffer json = {0}, terminal = {0};

    text_append_utf8(&json, bytes, 7);
    assert_string_equal(buffer_text(&json), "caf\xc3\xa9 \xef\xbf\xbd");
    text_append_printable(&terminal, bytes, strlen(bytes));
    assert_string_equal(buffer_text(&terminal), "caf\xc3\xa9 \\xff\\x1b[2J\\xed\\xa0\\x80");
}

static void formatted_text_of_any_length_is_whole(void **state)
{
    (void)state;
    char text[2 * USUAL_PRINTF_SIZE] = "";

    for (size_t length = 0; length + 1 < sizeof text; text[length++] = 'x') {
        CLEANUP(arena_free) struct arena arena = {0};
        CLEANUP(buffer_free) struct buffer buffer = {0};
        buffer_printf(&buffer, "%s", text);
        assert_string_equal(buffer_text(&buffer), text);
        assert_string_equal(arena_printf(&arena, "%s", text), text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_log_past_its_limit_keeps_its_start_and_its_end),
        cmocka_unit_test(stray_bytes_and_escapes_stay_text),
        cmocka_unit_test(formatted_text_of_any_length_is_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
