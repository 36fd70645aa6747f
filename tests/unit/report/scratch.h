/* scratch.h - a directory for each test to work in. The calls under test keep their state for the
 * life of a process, so each attempt is a run_ranks(). */
#pragma once

#include "common/file.h"
#include "tests/unit/collective/ranks.h"

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

static char scratch[64];

static inline int enter_scratch(void **state)
{
    (void)state;
    snprintf(scratch, sizeof scratch, "/tmp/traind-test-XXXXXX");
    clearenv();
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static inline int leave_scratch(void **state)
{
    (void)state;
    return chdir("/") < 0 ? -1 : directory_remove(scratch, &(struct error){0});
}

/* Make a file as the agent does. */
static inline void provide(const char *path, off_t size)
{
    assert_ok(file_replace(path, "", 0, 0600, &(struct error){0}));
    assert_int_equal(truncate(path, size), 0);
}
