"""A head's start-up with a million finished jobs in its store, and with one."""

import contextlib
import sqlite3

import _harness
from _contenders import Head
from _figures import Figure
from _harness import stop, take_turns, timed

FINISHED = 1_000_000
# Running them would take too long, so they are copies of the record of a job that was cancelled.
COPY = """
WITH RECURSIVE ids(new) AS (SELECT 2 UNION ALL SELECT new + 1 FROM ids WHERE new < {count})
INSERT INTO jobs SELECT new, user, name, ended, log_bytes, logs_expired,
    json_set(record, '$.id', new) FROM ids, jobs WHERE id = 1;
UPDATE pool SET next_job = {count} + 1;
"""


def fill(head, count):
    head.ctl("submit", "--wait-for-nodes", "--", "true")
    head.ctl("cancel", 1)
    stop(head.process)
    if count > 1:
        with contextlib.closing(sqlite3.connect(head.state / "store.db")) as store:
            store.executescript(COPY.format(count=count))
    head.start()
    assert head.json("show", count)["state"] == "cancelled"


def restart(head):
    stop(head.process)
    return timed(head.start) + timed(head.ctl, "list")


def measure():
    with Head("old") as old, Head("new") as new:
        fill(old, FINISHED)
        fill(new, 1)
        ours, theirs = take_turns(
            {"old": lambda: restart(old), "new": lambda: restart(new)}, rounds=51
        ).values()
    work = "Start-up and a first `list`, with a million finished jobs"
    yield Figure(work, "s", ours, "with one", theirs, most=1.1, paired=True)


_harness.main(measure)
