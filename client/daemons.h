/* daemons.h - the head and agents of a pool that trainctl starts itself.
 *
 * A pool's home holds:
 *   head/, nodes/NAME/  each daemon's state, lock and log
 *   runs/               run directories
 *   config              the path of the cluster file that `up` was last given
 *   up                  there from `up` until `down`, so that a crash is told from a stop
 */
#pragma once

#include "client/pool.h"

struct daemon {
    const char *node; /* NULL for the head */
    const char *directory;
    pid_t pid;
    bool started; /* by this process */
    int ready_fd;
};

struct daemons {
    struct daemon *items; /* the head, then the agents */
    size_t count;
};

/* Start those of the pool's daemons that are not running, and wait until the head has heard from
 * every node. `config` may be NULL, and `lifeline_fd` -1. On failure, `daemons` has those so far.
 */
int daemons_start(struct pool *pool, const char *config, int lifeline_fd, struct arena *arena,
                  struct daemons *daemons, struct error *err);
/* The process that holds a state directory, or 0. */
pid_t daemon_pid(const char *directory);
/* Wait for a daemon that was told to exit; signal it if it lingers. */
void daemon_await_exit(const char *directory);

/* This machine's name as a node. */
const char *machine_name(struct arena *arena);
struct pool_place personal_place(struct arena *arena, const char *home);
bool personal_pool_is_meant_to_run(const char *home);
pid_t personal_head_pid(const char *home);

/* A pool of this machine that ends with this process. Close *pool even if the start fails. */
int temporary_pool_start(struct arena *arena, struct pool **pool, struct error *err);
const char *temporary_pool_storage(const struct temporary_pool *temporary);
/* Accepts NULL. */
void temporary_pool_remove(struct temporary_pool *temporary);
