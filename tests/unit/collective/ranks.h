/* ranks.h - run a function as every rank of a job, each in a process of its own. */
#pragma once

#include "tests/gpu/gpu.h"

#include <arpa/inet.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define assert_fails(call, code, part)                                                             \
    do {                                                                                           \
        int outcome = (call);                                                                      \
        assert_contains(outcome < 0 ? traind_last_error() : "success", part);                      \
        assert_int_equal(outcome, -(code));                                                        \
    } while (0)

enum {
    MOST_RANKS = 16,
    HANG_S = 60
};

/* Shared by the ranks of a run and the test, and zero at the start of each run. */
static struct board {
    atomic_int arrived, flags;
} * board;

static inline void set_number(const char *name, long value)
{
    char text[24];
    snprintf(text, sizeof text, "%ld", value);
    setenv(name, text, 1);
}

static inline int unused_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    assert_int_equal(bind(fd, (void *)&address, sizeof address), 0);
    assert_int_equal(getsockname(fd, (void *)&address, &(socklen_t){sizeof address}), 0);
    close(fd);
    return ntohs(address.sin_port);
}

/* Wait until this many ranks of the run have come here, without the library's help. */
static inline void meet(int count)
{
    for (board->arrived++; board->arrived < count;)
        usleep(1000);
}

/* Each rank has the environment that a pool gives. A failed assertion or a hang fails the test.
 * A rank that plays dead calls _exit(0). */
static inline void run_ranks(int world_size, void (*body)(int rank))
{
    int port = unused_port(), failed = 0;
    pid_t ranks[MOST_RANKS];

    if (!board)
        board =
            mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *board = (struct board){0};
    fflush(NULL);
    for (int rank = 0; rank < world_size; rank++) {
        ranks[rank] = fork();
        assert_true(ranks[rank] >= 0);
        if (ranks[rank])
            continue;
        alarm(HANG_S);
        signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on to the next test */
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        setenv("MASTER_ADDR", "127.0.0.1", 1);
        setenv("TRAIND_ATTEMPT_KEY", "0123456789abcdef0123456789abcdef01234567", 1);
        set_number("TRAIND_COLLECTIVE_PORT", port);
        set_number("WORLD_SIZE", world_size);
        set_number("RANK", rank);
        body(rank);
        exit(0);
    }
    for (int left = world_size; left > 0; left--) {
        int status;
        pid_t ended = wait(&status);
        if (status != 0 && failed++ == 0)
            print_error("a rank %s\n", WTERMSIG(status) == SIGALRM ? "hung" : "failed");
        for (int rank = 0; rank < world_size; rank++)
            if (ranks[rank] == ended)
                ranks[rank] = 0;
            else if (ranks[rank] && failed)
                kill(ranks[rank], SIGKILL);
    }
    assert_int_equal(failed, 0);
}

/* Rank r takes devices r * count and up. With `simulated` they are host devices. */
static inline traind_worker *open_devices(int rank, int count, bool simulated, int64_t timeout_ms)
{
    traind_options options = {.size = sizeof options, .timeout_ms = timeout_ms};
    traind_worker *worker;
    char list[1024] = "";

    for (int i = 0; i < count; i++)
        snprintf(list + strlen(list), 16, "%s%d", i ? "," : "", rank * count + i);
    setenv("TRAIND_DEVICES", list, 1);
    if (simulated)
        setenv("TRAIND_SIMULATED", "1", 1);
    assert_ok(traind_open(&options, &worker));
    return worker;
}
