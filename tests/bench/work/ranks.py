"""What two ranks do under every launcher: ranks.py start|recover|report.

They append what they see to the file `events`, in lines of a word and a number of seconds.
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS_BEFORE_KILL = 20
REPORTS = 30
PAUSE = 0.2  # longer than Ray Train takes to collect a report


def note(directory, word, seconds):
    with open(directory / "events", "a") as events:
        events.write(f"{word} {seconds}\n")


def train(directory, recover):
    """Takes one step. With `recover`, rank 1 of the first attempt is killed a few steps later."""
    again = (directory / "killed").exists()
    if not dist.is_initialized():
        # torchrun keeps its store across a restart, where the old keys would break the new group.
        store, rank, size = next(dist.rendezvous("env://"))
        store = dist.PrefixStore(f"again={again}", store)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    for step in range(sys.maxsize if recover and not again else 1):
        model(torch.ones(8, 32)).sum().backward()
        optimizer.step()
        if step == 0:
            note(directory, "stepped-again" if again else "stepped", time.monotonic())
        if step == STEPS_BEFORE_KILL and dist.get_rank() == 1:
            (directory / "killed").touch()
            note(directory, "killed", time.monotonic())
            os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()


def time_reports(directory, report):
    for word, pause in (("paced", PAUSE), ("hurried", 0)):
        calls = []
        for step in range(REPORTS):
            if pause:
                time.sleep(pause)
            start = time.perf_counter()
            report({"loss": 1 / (step + 1), "epoch": step})
            calls.append(time.perf_counter() - start)
        for seconds in calls:
            note(directory, word, seconds)


if __name__ == "__main__":
    if sys.argv[1] == "report":
        import traind

        time_reports(Path.cwd(), traind.report)
    else:
        train(Path.cwd(), recover=sys.argv[1] == "recover")
    os._exit(0)  # torch takes long to shut down, and that is off the clock
