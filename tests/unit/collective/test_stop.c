/* test_stop.c - traind_should_stop. */
#include "tests/doubles/cuda_double.h"
#include "tests/unit/collective/ranks.h"

static void get_the_notice_at_different_steps(int rank)
{
    int step = 0, stop;

    do {
        if (++step == 72 - rank && rank > 0)
            raise(SIGTERM);
        assert_ok(stop = traind_should_stop());
    } while (!stop);
    assert_int_equal(step, 70);
    assert_int_equal(traind_should_stop(), 1);
    assert_false(cuda_double_state().initialised);
}

static void every_rank_stops_at_the_step_of_the_first_notice(void **state)
{
    (void)state;
    run_ranks(3, get_the_notice_at_different_steps);
}

static void mix_with_collectives(int rank)
{
    assert_int_equal(traind_should_stop(), 0);
    for (int step = 0; step < 3; step++) {
        traind_worker *worker = open_devices(rank, 1, true, 0);
        int32_t sum = step;
        assert_ok(traind_host_all_reduce(worker, &sum, 1, TRAIND_INT32, TRAIND_SUM));
        assert_int_equal(sum, 2 * step);
        traind_close(worker);
        if (step == 2 && rank == 0)
            raise(SIGTERM);
        assert_int_equal(traind_should_stop(), step == 2);
    }
}

static void it_shares_the_port_with_workers_that_come_and_go(void **state)
{
    (void)state;
    run_ranks(2, mix_with_collectives);
}

static void count_signal(int number)
{
    board->flags += number == SIGTERM;
}

static void bring_a_handler(int rank)
{
    (void)rank;
    unsetenv("TRAIND_COLLECTIVE_PORT");
    signal(SIGTERM, count_signal);
    assert_int_equal(traind_should_stop(), 0);
    raise(SIGTERM);
    assert_int_equal(traind_should_stop(), 1);
    assert_int_equal(board->flags, 1);
}

static void an_earlier_handler_still_runs(void **state)
{
    (void)state;
    run_ranks(1, bring_a_handler);
}

static void fork_a_child(int rank)
{
    int status;

    (void)rank;
    assert_int_equal(traind_should_stop(), 0);
    pid_t child = fork();
    if (child == 0) {
        if (traind_should_stop() == -EPERM)
            raise(SIGTERM);
        _exit(0);
    }
    waitpid(child, &status, 0);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    assert_int_equal(traind_should_stop(), 0);
}

static void a_forked_child_has_no_vote_and_can_be_terminated(void **state)
{
    (void)state;
    run_ranks(2, fork_a_child);
}

static void ask_on_rank_0_alone(int rank)
{
    setenv("TRAIND_STOP_TIMEOUT", "soon", 1);
    assert_fails(traind_should_stop(), EINVAL, "TRAIND_STOP_TIMEOUT is 'soon'");
    setenv("TRAIND_STOP_TIMEOUT", "1", 1);
    if (rank == 0)
        assert_fails(traind_should_stop(), ETIMEDOUT,
                     "rank 1 did not call traind_should_stop() within 1s");
}

static void a_rank_that_never_asks_is_named(void **state)
{
    (void)state;
    run_ranks(2, ask_on_rank_0_alone);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rank_stops_at_the_step_of_the_first_notice),
        cmocka_unit_test(it_shares_the_port_with_workers_that_come_and_go),
        cmocka_unit_test(an_earlier_handler_still_runs),
        cmocka_unit_test(a_forked_child_has_no_vote_and_can_be_terminated),
        cmocka_unit_test(a_rank_that_never_asks_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
