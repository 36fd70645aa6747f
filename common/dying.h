/* dying.h - tell a process that is as good as gone from one that lives. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* It has SIGKILL pending, or waits to be reaped. It keeps its pid meanwhile, and until its last
 * thread has been run, its locks and connections too. */
bool process_is_dying(pid_t pid);
