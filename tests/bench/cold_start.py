"""Two torch ranks with nothing preloaded, to their first optimizer step, against a bare shell."""

import sys

import _harness
from _contenders import PORTS, Traind
from _figures import Figure
from _harness import take_turns
from _ranks import RANKS, between, events_of

SHELL = 'RANK=0 "$@" & RANK=1 "$@" && wait $!'
SCRIPT = [sys.executable, RANKS, "start"]


def first_step(*command, env=None):
    return between(events_of(*command, env=env), "began", "stepped")


def from_shell():
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(next(PORTS))}
    return first_step("sh", "-c", SHELL, "sh", *SCRIPT, env=group)


def measure():
    with Traind() as pool:
        command = pool.command("run", "-n", 2, "--", *SCRIPT)
        ours, theirs = take_turns(
            {"traind": lambda: first_step(*command), "shell": from_shell}, rounds=30
        ).values()
    work = "Cold start, to the first optimizer step"
    yield Figure(work, "s", ours, "a bare shell", theirs, most=1.05, paired=True)


_harness.main(measure)
