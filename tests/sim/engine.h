/* engine.h - simulated time, chance and the verdict. A run depends on its seed and nothing else. */
#pragma once

#include "common/arena.h"
#include "common/memory.h"

#include <inttypes.h>
#include <stdbool.h>

extern int64_t now; /* true time, in milliseconds */
extern bool tracing;

void engine_start(uint64_t seed);
/* Run the next event; false if there is none. */
bool engine_step(void);

typedef void action(void *subject, int64_t detail);
/* Events of one millisecond run in the order in which they were planned. */
void after(int64_t delay_ms, action *act, void *subject, int64_t detail);

/* Both ends included. */
int64_t between(int64_t low, int64_t high);
bool chance(int64_t percent);
#define ONE_OF(...)                                                                                \
    ((const int64_t[]){__VA_ARGS__}[between(0, COUNT_OF(((const int64_t[]){__VA_ARGS__})) - 1)])

void trace_line(const char *format, ...) PRINTF_LIKE(1, 2);
#define TRACE(...) (tracing ? trace_line(__VA_ARGS__) : (void)0)

/* Count something that the seeds should bring about. The text must be static. */
void tally(const char *what);
void tally_print(void);

/* Ends the program, saying how to replay the seed. So does a crash, or a step that never ends. */
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1, 2);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
void engine_catch_crashes(void);
