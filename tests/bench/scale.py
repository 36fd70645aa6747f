"""One head with a fleet of nodes and a long queue, at a tenth of the size and at full size."""

import os
import subprocess
import time
from functools import partial
from pathlib import Path

import _harness
from _contenders import Head
from _figures import Figure
from _harness import BUILD, memory, start, stop, take_turns, timed, wait_until

NODES = 1000
GPUS_OF_NODE = 8
SWEEPS = 10
JOBS_OF_NODE = 100
ENVIRONMENT = {f"BALLAST_{i}": os.urandom(250).hex() for i in range(128)}  # 64 KiB with its names
REQUESTS = 500
ROUNDS = 5


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


class LargePool(Head):
    """One job holds every GPU, and its workers report progress; sweeps wait behind it."""

    def __init__(self, nodes):
        super().__init__(f"head{nodes}")
        self.nodes = nodes
        token = self.json("token")["token"]
        self.fleet = start(BUILD / "tests/bench/fleet", token, nodes, stdout=subprocess.PIPE)
        self.time_of("admitted")
        self.holder = self.submit_large()
        self.time_of("launched")

    def time_of(self, event):
        """When the fleet next announces this."""
        for line in self.fleet.stdout:
            nanoseconds, word, _ = line.decode().split()
            if word == event:
                return int(nanoseconds) / 1e9
        raise AssertionError(f"the fleet ended:\n{Path('log').read_text()[-4000:]}")

    def submit(self, *flags):
        return self.ctl("submit", "-g", 1, *flags, "--", "train", env=ENVIRONMENT)

    def submit_large(self):
        return self.submit("-n", self.nodes * GPUS_OF_NODE, "--set", "priority=1").strip()

    def submit_sweep(self):
        return timed(self.submit, "--set", f"sweep.I=1..{self.nodes * JOBS_OF_NODE // SWEEPS}")

    def wait_until_steady(self):
        wait_until(lambda: self.json("show", self.holder)["state"] == "running", "the large job")
        status = self.json("status")
        assert status["nodes"]["ready"] == self.nodes, status
        assert status["jobs"]["pending"] >= self.nodes * JOBS_OF_NODE, status

    def replace_large(self):
        """From the end of one large job until all nodes have the next, and have launched it."""
        old, self.holder = self.holder, self.submit_large()
        self.ctl("cancel", old)
        free, sent, launched = map(self.time_of, ("idle", "ordered", "launched"))
        self.wait_until_steady()
        return sent - free, launched - free

    def restart(self):
        self.process.kill()
        self.process.wait()
        began = time.monotonic()
        self.start()
        seconds = self.time_of("admitted") - began
        self.wait_until_steady()
        assert self.json("show", self.holder)["attempts"] == 1
        return seconds

    def share_of_core(self, seconds=5):
        before = cpu_seconds(self.process.pid)
        time.sleep(seconds)
        return (cpu_seconds(self.process.pid) - before) / seconds * 100

    def __exit__(self, *_):
        stop(self.fleet, self.process)


def requests(pool):
    with Head("empty") as empty:
        for verb, *arguments in (["status"], ["submit", "--wait-for-nodes", "-g", 1, "--", "true"]):
            heads = {head: partial(timed, head.ctl, verb, *arguments) for head in (pool, empty)}
            ours, theirs = take_turns(heads, REQUESTS).values()
            work = f"`{verb}`, 99th percentile"
            yield Figure(work, "s", ours, "an empty pool", theirs, most=3, tail=True)


def costs(pool):
    """Each one's unit, its values, and the most that it may be at full size."""
    nodes_alone = [memory(pool.process.pid, "VmHWM", file="status")]
    sweeps = [pool.submit_sweep() for _ in range(SWEEPS)]
    sent, launched = zip(*(pool.replace_large() for _ in range(ROUNDS)), strict=True)
    core = [pool.share_of_core() for _ in range(2)]
    peak = [memory(pool.process.pid, "VmHWM", file="status")]
    restarts = [pool.restart() for _ in range(3)]
    return {
        "Submitting a tenth of the waiting jobs as one sweep": ("s", sweeps, None),
        "Placing a job on every GPU, and sending it out": ("s", sent, 1),
        "The same, until every worker is launched": ("s", launched, None),
        "Restarting a killed head, until all nodes are back": ("s", restarts, 10),
        "The head's peak memory before any job waits": ("MiB", nodes_alone, None),
        "The head's peak memory": ("MiB", peak, 300),
        "The head's use of a core while nothing changes": ("%", core, 10),
    }


def measure():
    with LargePool(NODES // 10) as pool:
        small = costs(pool)
    with LargePool(NODES) as pool:
        large = costs(pool)
        yield from requests(pool)
    for work, (unit, values, most) in large.items():
        if most:
            yield Figure(work, unit, values, most=most)
    for work, (unit, values, _) in large.items():
        yield Figure(work, unit, values, "at a tenth", small[work][1], most=10)


_harness.main(measure)
