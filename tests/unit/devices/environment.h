/* environment.h - give a test a machine and a launcher of its own. */
#pragma once

#include "tests/doubles/cuda_double.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>

/* Replace the whole environment with "NAME=VALUE NAME=VALUE ...", and restart the CUDA double. */
static inline void environment(const char *settings)
{
    char text[1024], *rest = text;
    snprintf(text, sizeof text, "%s", settings);
    clearenv();
    for (char *value; (value = strsep(&rest, " ")) && *value;) {
        const char *name = strsep(&value, "=");
        setenv(name, value ? value : "", 1);
    }
    cuda_double_reset();
}
