"""The Python package on real GPUs. It runs under pytest, or as a script that needs only torch.

Each case runs in new processes with the environment that a pool would give them.
"""

import importlib.util
import os
import socket
import subprocess
import sys
import threading
import unittest
import warnings
from pathlib import Path

DEADLINE_S = 300
CHECKOUT_PACKAGE = Path(__file__).resolve().parents[2] / "worker" / "python"
SEARCH_PATH = os.pathsep.join([str(CHECKOUT_PACKAGE), *sys.path])


def regression():
    """A model on the CPU, and samples that it can fit."""
    import torch

    torch.manual_seed(0)
    x = torch.randn(64, 2)
    model = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    return model, x, x.sum(dim=1, keepdim=True)


def train(model, loader):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in loader:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()


def batches_reach_the_primary_whole():
    import torch
    from torch.utils.data import DataLoader, IterableDataset

    from traind.torch import ArrayLoader, get_device, prepare_data_loader

    rows = torch.arange(64.0).unsqueeze(1).repeat(1, 1 << 16)

    class NoLength(IterableDataset):
        def __iter__(self):
            return iter(rows)

    for loader in (
        prepare_data_loader(DataLoader(rows, 4, pin_memory=True)),
        prepare_data_loader(DataLoader(NoLength(), 4, num_workers=2, pin_memory=True)),
        ArrayLoader(rows, global_batch_size=4),
    ):
        means = []
        for batch in loader:
            batch = batch[0] if isinstance(batch, tuple) else batch
            assert batch.device == get_device()
            torch.cuda._sleep(2_000_000)  # a slow step: memory reused too early would show
            means.append(batch.mean(dim=1))
        assert torch.cat(means).tolist() == list(range(64))


def new_thread_opens_no_context_on_another_gpu():
    import torch
    from torch.utils.data import DataLoader

    from traind.torch import prepare_data_loader

    loader = prepare_data_loader(DataLoader(range(8), 2, num_workers=1, pin_memory=True))
    devices = set()
    thread = threading.Thread(target=lambda: devices.update(str(batch.device) for batch in loader))
    thread.start()
    thread.join()
    assert devices == {"cuda:1"}
    assert not torch._C._cuda_hasPrimaryContext(0)


def data_parallel_trains_then_evaluates_with_one_wrapper():
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    from traind.torch import get_devices, prepare_data_loader, prepare_model

    raw, x, y = regression()
    used = set()
    raw[0].register_forward_hook(lambda _, inputs, output: used.add(output.device))
    model = prepare_model(raw, parallel_strategy="dp")
    train(model, prepare_data_loader(DataLoader(TensorDataset(x, y), 8)))
    assert prepare_model(model.eval(), parallel_strategy="dp") is model
    assert isinstance(model, torch.nn.DataParallel) and model.module is raw
    loader = prepare_data_loader(DataLoader(x, 8), evaluation=True)
    assert sum(len(model(batch)) for batch in loader) == len(x)
    assert used == set(get_devices())


def lbfgs_under_weight_averaging_trains_a_model_that_was_split():
    import torch

    from traind.torch import get_device, get_devices, prepare_model

    raw, x, y = regression()
    raw[2].to(get_devices()[1])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = prepare_model(raw, parallel_strategy="dp")
    assert any("2.weight" in str(warning.message) for warning in caught)
    average = torch.optim.swa_utils.AveragedModel(model)
    optimizer = torch.optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe")
    x, y = x.to(get_device()), y.to(get_device())

    def closure():
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        loss.backward()
        return loss

    before = closure().item()
    for _ in range(3):
        optimizer.step(closure)
        average.update_parameters(model)
    assert torch.nn.functional.mse_loss(average(x), y).item() < before / 10


def two_workers_train_one_model():
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    from traind.torch import get_device, prepare_data_loader, prepare_model

    for strategy in "ddp", "fsdp":
        expected, x, y = regression()
        train(expected, DataLoader(TensorDataset(x, y), 8))
        model = prepare_model(regression()[0], parallel_strategy=strategy)
        train(model, prepare_data_loader(DataLoader(TensorDataset(x, y), 4)))
        torch.testing.assert_close(model(x.to(get_device())).cpu(), expected(x), atol=1e-3, rtol=0)
    torch.distributed.destroy_process_group()


def count_gpus():
    if importlib.util.find_spec("torch") is None:
        raise unittest.SkipTest("torch is not installed")
    import torch

    return torch.cuda.device_count()


def run_workers(case, *devices_by_rank):
    needed = 1 + max(int(index) for devices in devices_by_rank for index in devices.split(","))
    if (found := count_gpus()) < needed:
        raise unittest.SkipTest(f"needs {needed} GPU(s), and torch sees {found}")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        **os.environ,
        "PYTHONPATH": SEARCH_PATH,
        "WORLD_SIZE": str(len(devices_by_rank)),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "TRAIND_SIMULATED": "0",
    }
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, case.__name__],
            env={**shared, "RANK": str(rank), "LOCAL_RANK": str(rank), "TRAIND_DEVICES": devices},
        )
        for rank, devices in enumerate(devices_by_rank)
    ]
    try:
        assert [worker.wait(DEADLINE_S) for worker in workers] == [0] * len(workers)
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def test_batches_reach_one_gpu_whole():
    run_workers(batches_reach_the_primary_whole, "0")


def test_batches_reach_the_primary_of_two_gpus_whole():
    run_workers(batches_reach_the_primary_whole, "1,0")


def test_new_thread_opens_no_context_on_another_gpu():
    run_workers(new_thread_opens_no_context_on_another_gpu, "1")


def test_data_parallel_trains_then_evaluates_with_one_wrapper():
    run_workers(data_parallel_trains_then_evaluates_with_one_wrapper, "1,0")


def test_lbfgs_under_weight_averaging_trains_a_model_that_was_split():
    run_workers(lbfgs_under_weight_averaging_trains_a_model_that_was_split, "1,0")


def test_two_workers_train_one_model():
    run_workers(two_workers_train_one_model, "0", "1")


def test_run_check_trains_on_the_gpus_that_are_visible():
    if (found := count_gpus()) < 1:
        raise unittest.SkipTest("needs a GPU, and torch sees none")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(found)))
    backwards = visible.split(",")[::-1]
    for gpus in backwards[:1], backwards[:2]:
        checked = subprocess.run(
            [sys.executable, "-c", "import traind; traind.run_check()"],
            env={**os.environ, "PYTHONPATH": SEARCH_PATH, "CUDA_VISIBLE_DEVICES": ",".join(gpus)},
            stdout=subprocess.PIPE,
            text=True,
            timeout=2 * DEADLINE_S,
        )
        assert checked.returncode == 0 and "trains on cuda:0" in checked.stdout
        assert ("2 GPUs together" in checked.stdout) == (len(gpus) == 2)


def main():
    failed = False
    for name, test in list(globals().items()):
        if name.startswith("test_"):
            try:
                test()
                print(f"passed  {name}")
            except unittest.SkipTest as reason:
                print(f"skipped {name}: {reason}")
            except (AssertionError, subprocess.TimeoutExpired):
                print(f"FAILED  {name}")
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(globals()[sys.argv[1]]() if len(sys.argv) > 1 else main())
