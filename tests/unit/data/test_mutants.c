/* test_mutants.c - the test of delivery notices when a slot lacks any one of its waits.
 *
 * module.mk builds each mutant from a copy of worker/data/slot.c with one call taken out.
 */
#include "common/cleanup.h"
#include "common/file.h"
#include "tests/unit/data/fixture.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

static void assert_outcome(const char *name, int failures, const char *words)
{
    CLEANUP(free_pointer) char *program = path_beside_program(name);
    CLEANUP(close_fd) int fd = memfd_create("output", 0);
    char *arguments[] = {program, "every_byte_of_every_batch_reaches_the_primary", NULL};
    char output[8192] = "";
    posix_spawn_file_actions_t actions;
    pid_t child;
    int status;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fd, STDERR_FILENO);
    assert_int_equal(posix_spawn(&child, program, &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(pread(fd, output, sizeof output - 1, 0) > 0);
    assert_contains(output, words);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status) != 0, failures);
}

TEST(the_test_passes_on_the_real_source)
{
    assert_outcome("test_cuda", 0, "[       OK ] every_byte");
}

TEST(it_fails_if_the_program_does_not_wait_for_the_copy)
{
    assert_outcome("without_wait_until_copied", 1, "bytes arrived wrong");
}

TEST(it_fails_if_the_copy_does_not_wait_for_the_program)
{
    assert_outcome("without_wait_until_consumed", 1, "bytes arrived wrong");
}

TEST(it_fails_if_gathering_does_not_wait_for_the_last_copy)
{
    assert_outcome("without_wait_until_staging_is_free", 1, "bytes arrived wrong");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_test_passes_on_the_real_source),
        cmocka_unit_test(it_fails_if_the_program_does_not_wait_for_the_copy),
        cmocka_unit_test(it_fails_if_the_copy_does_not_wait_for_the_program),
        cmocka_unit_test(it_fails_if_gathering_does_not_wait_for_the_last_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
