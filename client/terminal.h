/* terminal.h - join this process's standard streams to a process on a node. */
#pragma once

#include "client/pool.h"

/* Passes keys and the window's size to a job that runs on a terminal, from a thread of its own,
 * across attempts and restarts of the head. The job's output is read like any other. */
struct keyboard *keyboard_attach(const struct pool *pool, int64_t job);
/* Accepts NULL. The local terminal is as it was afterwards. */
void keyboard_detach(struct keyboard *keyboard);
