/* fuzz.h - what the fuzz targets share. Each fuzz_NAME.c is one libFuzzer program. */
#pragma once

#include "common/arena.h"
#include "common/cleanup.h"
#include "common/memory.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* A directory of this process's own. file_read finds nothing outside it. */
const char *fuzz_directory(void);
/* Write a file in that directory. The path lasts until the next call. */
const char *fuzz_file(const char *name, const void *bytes, size_t size);
/* The input as a string in a block of its exact size, so that an overrun shows. */
char *fuzz_text(const uint8_t *data, size_t size);
/* Whether a call succeeded. If it did not, it must have said why. */
bool fuzz_accepted(int result, const struct error *err);
