/* options.h - the command line of `traind head`. */
#pragma once

#include <stdbool.h>

struct head_options {
    const char *state, *config, *socket;
    int ready_fd, lifeline_fd;
    bool personal, reload;
};

/* Gives -1 to go on, or else the exit status, having printed why. */
int head_options_parse(int argc, char **argv, struct head_options *options);
