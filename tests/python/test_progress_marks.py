"""Progress from prepared loaders and models: in a hang, the stuck rank has the fewest marks."""

import collections
import os
import signal
import struct
import threading
import time
from pathlib import Path

import pytest
import torch
from forked_ranks import DEADLINE_S, alone, on_ranks
from torch import nn
from torch.utils.data import DataLoader

from traind.torch import ArrayLoader, prepare_data_loader, prepare_model

COMPUTING, DATA, RANKS = 0, 1, 2
Block = collections.namedtuple("Block", "steps marks activity stack_pid stack_signal")


def watch(folder, rank):
    """What an agent does for a worker."""
    (folder / str(rank)).write_bytes(bytes(4096))
    os.environ["TRAIND_PROGRESS"] = str(folder / str(rank))


def block(folder, rank):
    return Block(*struct.unpack_from("3q40x2q", Path(folder, str(rank)).read_bytes()))


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def train(at, strategy="ddp"):
    """Four steps on each of two ranks. `at(place)` is called at each place where one can stick."""

    class Net(nn.Linear):
        def forward(self, x):
            at("forward")
            hidden = super().forward(x)
            hidden.register_hook(lambda _: at("backward"))
            return {"out": hidden * 2}

    def collate(rows):
        at("dataset")
        return torch.stack(rows)

    model = prepare_model(Net(1, 1), parallel_strategy=strategy)
    for batch in prepare_data_loader(DataLoader(torch.ones(16, 1), 2, collate_fn=collate)):
        at("before forward")
        loss = model(batch)["out"].sum()
        at("before backward")
        loss.backward()
        at("after backward")
    return model


@pytest.mark.parametrize(
    "place",
    ["dataset", "before forward", "forward", "before backward", "backward", "after backward"],
)
def test_stuck_rank_has_the_fewest_marks(tmp_path, place):
    def work(rank):
        visits, seen = collections.Counter(), []

        def other_waits_ahead():
            other, mine = block(tmp_path, 0), block(tmp_path, 1)
            return other.activity == RANKS and other.marks > mine.marks

        def at(here):
            visits[here] += 1
            if rank == 1 and here == place and visits[here] == 3:
                wait_until(other_waits_ahead)
                seen.append(block(tmp_path, 1).activity)

        watch(tmp_path, rank)
        train(at)
        return seen

    assert on_ranks(2, work) == [[], [DATA if place == "dataset" else COMPUTING]]
    assert block(tmp_path, 0)[:3] == block(tmp_path, 1)[:3]
    assert (block(tmp_path, 0).steps, block(tmp_path, 0).activity) == (4, COMPUTING)


def test_sharded_model_marks_as_ddp_does(tmp_path):
    def marks(strategy):
        def work(rank):
            watch(tmp_path, rank)
            train(lambda _: None, strategy)
            return block(tmp_path, rank).marks

        return on_ranks(2, work)

    assert marks("fsdp") == marks("ddp")


def test_uneven_evaluation_puts_no_rank_ahead(tmp_path):
    def work(rank):
        watch(tmp_path, rank)
        model = train(lambda _: None).eval()
        rows = torch.ones(5, 1)
        for batch in prepare_data_loader(DataLoader(rows, 1), evaluation=True):
            model(batch)
        for (batch,) in ArrayLoader(rows, global_batch_size=2, evaluation=True):
            model(batch)
        if rank == 0:
            list(prepare_data_loader(DataLoader(rows, 1), add_dist_sampler=False))
        return block(tmp_path, rank)[:2]

    (first_steps, first_marks), (second_steps, second_marks) = on_ranks(2, work)
    assert (first_steps, second_steps, first_marks) == (4 + 3 + 3 + 5, 4 + 2 + 2, second_marks)


def test_announced_signal_prints_every_threads_stack(tmp_path):
    def work():
        def stuck_in_a_thread():
            started.set()
            signal.pause()

        watch(tmp_path, 0)
        os.dup2(os.open(tmp_path / "stderr", os.O_WRONLY | os.O_CREAT), 2)
        prepare_data_loader(DataLoader(range(2)))
        started = threading.Event()
        threading.Thread(target=stuck_in_a_thread, daemon=True).start()
        started.wait()
        announced = block(tmp_path, 0)
        assert announced.stack_pid == os.getpid()
        signal.raise_signal(announced.stack_signal)

    alone(work)
    assert "in stuck_in_a_thread" in (tmp_path / "stderr").read_text()
