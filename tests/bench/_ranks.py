"""Run work/ranks.py under some launcher, and read what its ranks noted."""

import collections
import time
from pathlib import Path

from _harness import WORK, run

RANKS = WORK / "ranks.py"


def events_of(*command, env=None):
    """The numbers that were noted, by their word; `began` is when the command was given."""
    for name in ("events", "killed"):
        Path(name).unlink(missing_ok=True)
    events = collections.defaultdict(list, began=[time.monotonic()])
    output = run(*command, env=env)
    assert "starting cold" not in output, output
    for word, seconds in map(str.split, Path("events").read_text().splitlines()):
        events[word].append(float(seconds))
    return events


def between(events, cause, effect):
    """From one event until both ranks have noted another."""
    assert len(events[cause]) == 1 and len(events[effect]) == 2, events
    return max(events[effect]) - events[cause][0]
