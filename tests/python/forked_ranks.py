"""Run a function as the ranks of a job, forked from this interpreter with torch loaded."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import traceback
import warnings

import torch
import torch._dynamo  # DDP and the optimizers import it, which would cost each rank seconds

DEADLINE_S = 120
LAUNCHER_PREFIXES = ("TRAIND_", "RANK", "LOCAL_", "WORLD_SIZE", "GROUP_", "NODE_RANK", "MASTER_")


def clean_environment():
    """The environment of a script that no launcher started, on a machine with no GPU."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "TRAIND_BUILD" or not name.startswith(LAUNCHER_PREFIXES)
    }
    return {**kept, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _run_rank(work, rank, environment, pipe):
    os.setpgid(0, 0)
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)
    warnings.filterwarnings("error", module="traind")
    warnings.filterwarnings("error", message=".*traind|.*cannot see into|.*was split")
    try:
        pipe.send((True, work(rank)))
    except BaseException:
        pipe.send((False, traceback.format_exc()))
    pipe.recv()  # Rank 0 hosts the store, so it stays until every rank is done.


def on_ranks(world_size, work, **variables):
    """Return work(rank) of each rank. Results are plain values, not tensors."""
    environment = {**clean_environment(), **variables}
    if world_size > 1:
        environment.update(
            WORLD_SIZE=str(world_size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port())
        )
    context = multiprocessing.get_context("fork")
    processes, waiting, results = [], {}, {}
    try:
        for rank in range(world_size):
            own = {"RANK": str(rank), "LOCAL_RANK": str(rank)} if world_size > 1 else {}
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_run_rank, args=(work, rank, environment | own, theirs)
            )
            process.start()
            os.setpgid(process.pid, process.pid)
            theirs.close()
            processes.append((process, ours))
            waiting[ours] = rank
        while waiting:
            ready = multiprocessing.connection.wait(waiting, DEADLINE_S)
            assert ready, f"ranks {sorted(waiting.values())} hang"
            for pipe in ready:
                rank = waiting.pop(pipe)
                succeeded, results[rank] = pipe.recv()
                assert succeeded, f"rank {rank} failed:\n{results[rank]}"
    finally:
        for process, _ in processes:
            os.killpg(process.pid, signal.SIGKILL)
        for process, _ in processes:
            process.join()
    return [results[rank] for rank in range(world_size)]


def alone(work, **variables):
    """Return work(), run as the only worker."""
    return on_ranks(1, lambda _: work(), **variables)[0]


def simulated_gpus(count):
    return {"TRAIND_SIMULATED": "1", "TRAIND_DEVICES": ",".join(map(str, range(count)))}


def batches(loader):
    """One pass, as lists."""
    return [batch.tolist() for batch in loader]


def flat(lists):
    return [item for each in lists for item in each]


def in_step_order(batches_by_rank):
    """The samples of each step, over all ranks, as sorted lists."""
    return [sorted(flat(step)) for step in zip(*batches_by_rank, strict=True)]
