"""A node loses the network, though not the shared file system, while its worker checkpoints."""

import pytest
from machines import until

# Each checkpoint holds its ancestry, as "attempt.step" for every step that led to it.
TRAIN = """
import ctypes, os, pathlib, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
traind = ctypes.CDLL("/usr/lib/traind/lib/libtraind.so.0")
attempt, resumed = os.environ["TRAIND_ATTEMPT"], os.environ.get("TRAIND_CHECKPOINT")
steps = pathlib.Path(resumed, "steps").read_text().split() if resumed else []
while not os.path.exists("/shared/end-" + attempt):
    steps.append(f"{attempt}.{len(steps)}")
    directory = ctypes.c_char_p()
    if traind.traind_checkpoint_begin(None, ctypes.byref(directory)) == 0:
        pathlib.Path(directory.value.decode(), "steps").write_text(" ".join(steps))
        traind.traind_checkpoint_finish(ctypes.c_int64(len(steps)), None)
    print(steps[-1])
    time.sleep(0.1)
"""


class Training:
    """One worker, kept off the head's machine."""

    def __init__(self, lab, node_timeout):
        self.lab = lab
        lab.start_pool(f"node_timeout: {node_timeout}\n")
        lab.head.must("trainctl", "drain", "n1")
        self.job = lab.submit("--set", "grace_period=1s", "--", "python3", "-c", TRAIN)
        until(lambda: lab.job(self.job)["checkpoint"], "a first checkpoint")
        self.worker = lab.job(self.job)["workers"][0]
        self.node = next(node for node in lab if node.name == self.worker["node"])

    def steps(self, checkpoint):
        return (self.lab.shared / checkpoint.removeprefix("/shared/") / "steps").read_text().split()

    def committed(self):
        return [self.steps(kept["path"]) for kept in self.lab.job(self.job)["checkpoints"]]

    def written(self, attempt):
        return len(list(self.lab.shared.glob(f"runs/**/attempt-{attempt}/*/steps")))

    def finish(self, attempt):
        """Every commit must continue the one before: two attempts' would fork."""
        self.lab.touch(f"end-{attempt}")
        view = self.lab.finish(self.job)
        assert (view["attempts"], view["failures"]) == (attempt, 0)
        *earlier, last = self.committed()
        assert earlier and all(steps == last[: len(steps)] for steps in earlier)
        return last

    def first_worker_lives(self):
        return self.node.run("ps", self.worker["pid"]).returncode == 0


def test_a_short_partition_costs_nothing(boot):
    training = Training(boot("n1", "n2", "n3"), "5m")
    training.node.plug(False)
    written = training.written(1)
    until(lambda: training.written(1) > written + 15, "checkpoints that the head cannot hear of")
    assert len(training.committed()[-1]) <= written
    training.node.plug(True)

    steps = training.finish(attempt=1)
    assert len(steps) > written + 15
    assert training.lab.logs(training.job).split() == steps


@pytest.mark.parametrize("frozen", [False, True], ids=["it fences itself", "it returns alive"])
def test_a_long_partition_never_lets_two_attempts_commit(boot, frozen):
    """With its agent frozen too, the node cannot stop the old attempt until it is back."""
    lab = boot("n1", "n2", "n3")
    training = Training(lab, "4s")
    node = training.node
    node.plug(False)
    if frozen:
        node.sh("systemctl kill --kill-whom=main --signal=STOP traind-agent")
    until(lambda: "attempt-2" in lab.job(training.job)["checkpoint"], "attempt 2 to commit")
    assert lab.nodes()[node.name]["state"] == "down"
    inherited = [step for step in training.committed()[-1] if step.startswith("1.")]
    assert training.written(1) > len(inherited) > 0

    if frozen:
        assert training.first_worker_lives()
    else:
        until(lambda: not training.first_worker_lives(), "the node to stop the old attempt")
    node.plug(True)
    node.sh("systemctl kill --kill-whom=main --signal=CONT traind-agent")
    until(lambda: not training.first_worker_lives(), "the old attempt to be killed")
    lab.wait_for_nodes("ready", node)

    steps = training.finish(attempt=2)
    assert [step for step in steps if step.startswith("1.")] == inherited
