#include "tests/sim/engine.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

enum {
    MOST_PLANNED = 1 << 16,
    MOST_TALLIES = 128,
    CPU_SECONDS_PER_SEED = 30
};

struct planned {
    int64_t at, serial, detail;
    action *act;
    void *subject;
};

int64_t now;
bool tracing;

static struct planned heap[MOST_PLANNED];
static size_t heap_size;
static int64_t serial;
static uint64_t current_seed, random_state;
static struct {
    const char *what;
    int64_t count;
} tallies[MOST_TALLIES];

void engine_start(uint64_t seed)
{
    current_seed = seed;
    random_state = seed * UINT64_C(0xd1342543de82ef95);
    now = serial = 0;
    heap_size = 0;
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = CPU_SECONDS_PER_SEED}, NULL);
}

static bool is_sooner(const struct planned *one, const struct planned *other)
{
    return one->at != other->at ? one->at < other->at : one->serial < other->serial;
}

void after(int64_t delay_ms, action *act, void *subject, int64_t detail)
{
    struct planned event = {now + (delay_ms > 0 ? delay_ms : 0), serial++, detail, act, subject};
    size_t at = heap_size++;

    REQUIRE(at < MOST_PLANNED, "events multiply without end");
    for (; at && is_sooner(&event, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = event;
}

bool engine_step(void)
{
    if (!heap_size)
        return false;
    struct planned next = heap[0], last = heap[--heap_size];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < heap_size; at = child) {
        child += child + 1 < heap_size && is_sooner(&heap[child + 1], &heap[child]);
        if (is_sooner(&last, &heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    now = next.at;
    next.act(next.subject, next.detail);
    return true;
}

/* SplitMix64. */
int64_t between(int64_t low, int64_t high)
{
    uint64_t bits = random_state += UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return low + (int64_t)(((bits ^ bits >> 31) >> 32) * (uint64_t)(high - low + 1) >> 32);
}

bool chance(int64_t percent)
{
    return percent && between(0, 99) < percent;
}

void trace_line(const char *format, ...)
{
    va_list arguments;

    printf("%8.3f  ", (double)now / 1000);
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void tally(const char *what)
{
    size_t at = 0;

    while (tallies[at].what && tallies[at].what != what)
        at++;
    REQUIRE(at < MOST_TALLIES - 1, "there are too many tallies");
    tallies[at].what = what;
    tallies[at].count++;
}

void tally_print(void)
{
    for (size_t i = 0; tallies[i].what; i++)
        printf("%12" PRId64 "  %s\n", tallies[i].count, tallies[i].what);
}

static void say_how_to_replay(const char *what)
{
    printf("seed %" PRIu64 " failed at %.3f s, after %" PRId64 " events: %s\n"
           "replay it, with a trace: %s --replay %" PRIu64 "\n",
           current_seed, (double)now / 1000, serial, what, program_invocation_name, current_seed);
    fflush(stdout);
}

void violation(const char *format, ...)
{
    char what[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    say_how_to_replay(what);
    _Exit(EXIT_FAILURE);
}

/* Printing is not safe here, but the program is lost anyway. */
static void on_signal(int number)
{
    violation("%s", strsignal(number));
}

#ifdef __SANITIZE_ADDRESS__
static void on_sanitizer_report(void)
{
    say_how_to_replay("a sanitizer's report is above");
}
#endif

void engine_catch_crashes(void)
{
    const struct sigaction report = {.sa_handler = on_signal};

    sigaction(SIGVTALRM, &report, NULL);
    sigaction(SIGABRT, &report, NULL);
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_set_death_callback(on_sanitizer_report);
#else
    sigaction(SIGSEGV, &report, NULL);
    sigaction(SIGFPE, &report, NULL);
#endif
}
