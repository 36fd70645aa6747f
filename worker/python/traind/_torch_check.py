"""The torch half of run_check, as a program. Its argument is how many GPUs traind-check saw.

Devices are numbered as torch numbers them, never from the text of CUDA_VISIBLE_DEVICES. Ranks are
forked, so this process must not start CUDA or torch's threads.
"""

import copy
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessException, start_processes

_ROWS_PER_RANK = 4


def _step(rank: int, devices: list[str], store: str) -> None:
    """Each rank's gradient must be that of the whole batch on the CPU."""
    device, world_size = torch.device(devices[rank]), len(devices)
    os.dup2(2, 1)  # what the libraries print belongs with the errors
    torch.manual_seed(0)
    expected = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    batch = torch.randn(_ROWS_PER_RANK * world_size, 8)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    model: torch.nn.Module = copy.deepcopy(expected).to(device)
    if world_size > 1:
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=world_size)
        model = torch.nn.parallel.DistributedDataParallel(model)
    expected(batch).square().mean().backward()
    model(batch.chunk(world_size)[rank].to(device)).square().mean().backward()
    gradients = [[each.grad for each in net.parameters()] for net in (model, expected)]
    torch.testing.assert_close(*gradients, check_device=False, rtol=1e-2, atol=1e-3)
    if world_size > 1:
        dist.destroy_process_group()


def _check(devices: list[str], where: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            arguments = devices, f"{folder}/store"
            start_processes(_step, arguments, len(devices), start_method="fork")  # type: ignore[no-untyped-call]
        except ProcessException as error:
            sys.exit(f"torch {torch.__version__} cannot train on {where}: {str(error).strip()}")
    print(f"torch {torch.__version__} trains on {where}")


def main(gpus: int) -> None:
    torch.set_num_threads(1)
    if gpus == 0:
        _check(["cpu"], "the CPU")
        _check(["cpu"] * 2, "the CPU in two processes together")
        return
    if torch.version.cuda is None:
        sys.exit(f"the GPUs work, but torch {torch.__version__} has no CUDA; install a CUDA build")
    devices = [f"cuda:{index}" for index in range(gpus)]
    _check(devices[:1], devices[0])
    if gpus > 1:
        _check(devices, f"{gpus} GPUs together")


if __name__ == "__main__":
    main(int(sys.argv[1]))
