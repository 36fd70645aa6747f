#include "common/file.h"
#include "tests/unit/config/fixture.h"

#include <uchar.h>

static void saved_and_typed_forms_read_like_clean_ones(void **state)
{
    (void)state;
    struct job_spec job =
        good_job("\ufeff---\r\nName: caf\u00e9\u00a0 \r\ncommand: |\r\n  a\r\n  b\r\nfailure:\r\n"
                 "SCALING:\r\n  num-workers :\t4\r\n  Placement_Strategy: strict-pack\r\n---\r\n",
                 NULL);
    assert_string_equal(job.name, "caf\u00e9");
    assert_string_equal(job.script, "a\nb\n");
    assert_int_equal(job.scaling.num_workers, 4);
    assert_int_equal(job.scaling.placement, PLACEMENT_STRICT_PACK);

    const char16_t wide[] = u"\ufeffname: caf\u00e9\r\n";
    assert_int_equal(file_replace("wide.yaml", wide, sizeof wide - 2, 0600, &err), 0);
    assert_int_equal(job_spec_load("wide.yaml", (struct strings){0}, &arena, &job, &err), 0);
    assert_string_equal(job.name, "caf\u00e9");
}

static void mistyped_forms_are_refused_with_their_cause(void **state)
{
    (void)state;
    assert_contains(job_error("scaling:\n\tnum_workers: 2", NULL), "spaces, not tabs");
    assert_contains(job_error("scaling:\n\u00a0\u00a0num_workers: 2", NULL), "non-breaking");
    assert_contains(job_error("name:\u00a0a\ncommand: b", NULL), "non-breaking");
    assert_contains(job_error("command: python\u00a0a.py", NULL), "non-breaking");
    assert_contains(job_error("name: \u201ca\u201d", NULL), "curly");
    assert_contains(job_error("\nname: caf\xe9\n", NULL), "job.yaml:2: this is not UTF-8");
    assert_contains(job_error("name:\u00a0a\n# b\n# c\nenv: {}", NULL),
                    ":1: not valid YAML: the line has a non-b");
    assert_contains(job_error("```yaml\nname: a\n```", NULL), "Markdown fence");
    assert_contains(job_error("command: python a.py \\\n  --lr 3", NULL),
                    "begin with 'command: |'");
    assert_contains(job_error("command: |\n  python a.py \\ \n  --lr 3", NULL),
                    "after a backslash");
    assert_contains(job_error("workdir: \"/data\\temp\"", NULL), "control character");
    assert_contains(job_error("time_limit:", NULL), "has no value");
    assert_contains(job_error("name: a\n---\nname: b", NULL), "second YAML document");
    assert_contains(job_error("name: \"a\\0b\"", NULL), "NUL");
    assert_contains(job_error("env: &a {<<: *a}", NULL), "no finished anchor");
}

static const char *repeated(const char *start, const char *piece, size_t count, const char *end)
{
    char *text = arena_alloc(&arena, strlen(start) + count * strlen(piece) + strlen(end) + 1, 1);
    char *at = stpcpy(text, start);

    while (count--)
        at = stpcpy(at, piece);
    stpcpy(at, end);
    return text;
}

static void input_past_a_limit_is_refused_by_name(void **state)
{
    (void)state;
    const char *bomb = "x-0: &a0 [x, x]\n";
    for (int i = 1; i < 30; i++)
        bomb = arena_printf(&arena, "%sx-%d: &a%d [*a%d, *a%d]\n", bomb, i, i, i - 1, i - 1);
    assert_contains(job_error(bomb, NULL), "100000 values");
    assert_contains(job_error(repeated("", "[", 500000, ""), NULL), "32 levels");
    assert_contains(job_error(repeated("", "#", 1048577, ""), NULL), "limit of 1M");
    const char *big = repeated("x-a: &a ", "x", 100000, "\ncommand: [");
    assert_contains(job_error(repeated(big, "*a, ", 9000, "]"), NULL), "4M of text");
    assert_int_equal(good_job(repeated("command: [", "a,", 99990, "]"), NULL).argv.count, 99990);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saved_and_typed_forms_read_like_clean_ones),
        cmocka_unit_test(mistyped_forms_are_refused_with_their_cause),
        cmocka_unit_test(input_past_a_limit_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, enter_directory, leave_directory);
}
