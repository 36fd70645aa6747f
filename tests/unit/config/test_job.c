#include "common/file.h"
#include "tests/unit/config/fixture.h"

#include <stdlib.h>

#define RESOURCES(text) "scaling: {resources_per_worker: {" text "}}"

static void empty_file_gives_the_defaults(void **state)
{
    (void)state;
    struct job_spec job = good_job("", NULL);
    assert_null(job.name);
    assert_null(job.storage);
    assert_string_equal(job.workdir, directory);
    assert_int_equal(job.grace_period_ms, 30000);
    assert_true(job.failure.requeue);
    assert_true(job_spec_check(&job, &err) < 0);
    assert_contains(err.message, "no command");
}

static void resources_are_read_in_their_usual_spellings(void **state)
{
    (void)state;
    assert_int_equal(good_job(RESOURCES("GPU: 2"), NULL).scaling.gpus.value, 2000);
    assert_int_equal(good_job(RESOURCES("gpu: 2"), NULL).scaling.gpus.value, 2000);
    assert_int_equal(good_job(RESOURCES("gpu: 0.25"), NULL).scaling.gpus.value, 250);
    struct scaling_spec scaling = good_job(RESOURCES("GPU: H100:8"), NULL).scaling;
    assert_int_equal(scaling.gpus.value, 8000);
    assert_string_equal(scaling.accelerator_type, "H100");
    assert_int_equal(good_job(RESOURCES("memory: 16GB"), NULL).scaling.memory, 17179869184);
    assert_int_equal(good_job(RESOURCES("memory: 16G"), NULL).scaling.memory, 17179869184);
    assert_int_equal(good_job(RESOURCES("memory: 32Gi"), NULL).scaling.memory, 34359738368);
    assert_contains(job_error(RESOURCES("GPU: 1.5"), NULL), "GPU is '1.5'");
    assert_contains(job_error(RESOURCES("memory: 16"), NULL), "such as 16G");
}

static void time_limits_must_be_unambiguous(void **state)
{
    (void)state;
    assert_int_equal(good_job("time_limit: 2h", NULL).time_limit_ms, 7200000);
    assert_int_equal(good_job("time_limit: 12:00:00", NULL).time_limit_ms, 43200000);
    assert_int_equal(good_job("time_limit: 0-04:00:00", NULL).time_limit_ms, 14400000);
    assert_contains(job_error("time_limit: 90", NULL), "ambiguous; use units: 90s, 90m");
    assert_contains(job_error("time_limit: 10:00", NULL), "ambiguous; use units: 10h00m");
    assert_int_equal(good_job("grace_period: 90", NULL).grace_period_ms, 90000);
}

static void env_values_stay_as_typed(void **state)
{
    (void)state;
    struct strings env = good_job("env: {A: 3.10, B: no, C: 010, D: 1e-4}", NULL).env;
    assert_string_equal(env.items[0], "A=3.10");
    assert_string_equal(env.items[1], "B=no");
    assert_string_equal(env.items[2], "C=010");
    assert_string_equal(env.items[3], "D=1e-4");
    env = good_job("env: [A=3.10, OPTS=x=1, E=]", NULL).env;
    assert_string_equal(env.items[1], "OPTS=x=1");
    assert_string_equal(env.items[2], "E=");
}

static void unknown_and_repeated_keys_are_located(void **state)
{
    (void)state;
    assert_string_equal(
        job_error("command: x\nscaling:\n  num_wokers: 2\n", NULL),
        "job.yaml:3: unknown key 'num_wokers' in scaling; did you mean 'num_workers'?");
    assert_contains(job_error("\nscaling:\n  num_workers: 2\n\n\n\n\n\n  num_workers: 3\n", NULL),
                    "line 3 and line 9");
    assert_contains(job_error("num_workers: 2", NULL), "that key belongs under scaling");
    assert_contains(job_error("env: {A: 1, A: 2}", NULL), "env.A is given twice");
}

static void own_keys_win_over_merged_ones(void **state)
{
    (void)state;
    struct job_spec job = good_job(
        "x-base: &base {gpu: 1, cpu: 4}\nx-env: &env {A: 1, B: 1}\n"
        "env: {<<: *env, A: 2}\nscaling_config: {resources_per_worker: {GPU: 2, <<: *base}}",
        NULL);
    assert_int_equal(job.scaling.gpus.value, 2000);
    assert_int_equal(job.scaling.cpus, 4000);
    assert_int_equal(job.env.count, 2);
    assert_string_equal(job.env.items[0], "A=2");
}

static void settings_override_the_file_and_are_named_in_errors(void **state)
{
    (void)state;
    assert_string_equal(good_job("env: {A: 0}", "env.A=[1] #").env.items[0], "A=[1] #");
    assert_int_equal(
        good_job(RESOURCES("GPU: 1"), "scaling.resources_per_worker.GPU=2").scaling.gpus.value,
        2000);
    assert_int_equal(good_job("command: x", "command=[a, b]").argv.count, 2);
    assert_int_equal(good_job("time_limit: 1h", "time_limit=null").time_limit_ms, 0);
    assert_contains(job_error("", "scaling.num_workers=0"), "setting 'scaling.num_workers=0': ");
    assert_contains(job_error(RESOURCES("GPU: 1"), "scaling.use_gpu=no"),
                    "setting 'scaling.use_gpu=no' and job.yaml:1: scaling.use_gpu is false");
}

static void paths_start_at_the_file_or_at_home(void **state)
{
    (void)state;
    struct job_spec job;
    setenv("HOME", "/home/user1", 1);
    assert_int_equal(directory_make("a/b", 0700, &err), 0);
    save("a/b/job.yaml", "workdir: ../src/\nstorage: ~");
    assert_int_equal(job_spec_load("a/b/job.yaml", (struct strings){0}, &arena, &job, &err), 0);
    assert_string_equal(job.workdir, arena_printf(&arena, "%s/a/src", directory));
    assert_string_equal(job.storage, "/home/user1");
}

static void pool_defaults_never_contradict_the_job(void **state)
{
    (void)state;
    struct scaling_spec pool = {.gpus = {true, 2000}, .cpus = 4000}, open = {0},
                        cpu_only = {.use_gpu = USE_GPU_NO};
    scaling_spec_inherit(&open, &pool);
    scaling_spec_inherit(&cpu_only, &pool);
    assert_int_equal(open.gpus.value, 2000);
    assert_int_equal(open.num_workers, 1);
    assert_int_equal(cpu_only.gpus.value, 0);
    assert_int_equal(cpu_only.cpus, 4000);
}

#define REFUSED(change, part)                                                                      \
    do {                                                                                           \
        struct job_spec job = good;                                                                \
        job.change;                                                                                \
        assert_true(job_spec_check(&job, &err) < 0);                                               \
        assert_contains(err.message, part);                                                        \
    } while (0)

static void check_refuses_specs_that_no_file_could_give(void **state)
{
    (void)state;
    struct job_spec good = good_job("command: x", NULL);
    const char *items[] = {"A=1", "A=2", "B", NULL};
    assert_int_equal(job_spec_check(&good, &err), 0);
    REFUSED(scaling.num_workers = -1, "num_workers");
    REFUSED(scaling.placement = 99, "placement_strategy");
    REFUSED(scaling.gpus.value = INT64_MIN, "GPU");
    REFUSED(grace_period_ms = INT64_MAX, "grace_period");
    REFUSED(workdir = NULL, "workdir");
    REFUSED(storage = "runs", "storage");
    REFUSED(name = "a\033[2J", "name");
    REFUSED(argv = ((struct strings){items, 1}), "command");
    REFUSED(env = ((struct strings){items, 2}), "twice");
    REFUSED(env = ((struct strings){items + 2, 1}), "NAME=value");
    REFUSED(env = ((struct strings){items + 3, 1}), "NAME=value");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(empty_file_gives_the_defaults),
        cmocka_unit_test(resources_are_read_in_their_usual_spellings),
        cmocka_unit_test(time_limits_must_be_unambiguous),
        cmocka_unit_test(env_values_stay_as_typed),
        cmocka_unit_test(unknown_and_repeated_keys_are_located),
        cmocka_unit_test(own_keys_win_over_merged_ones),
        cmocka_unit_test(settings_override_the_file_and_are_named_in_errors),
        cmocka_unit_test(paths_start_at_the_file_or_at_home),
        cmocka_unit_test(pool_defaults_never_contradict_the_job),
        cmocka_unit_test(check_refuses_specs_that_no_file_could_give),
    };
    return cmocka_run_group_tests(tests, enter_directory, leave_directory);
}
