"""DDP training that checkpoints, resumes, and on its first attempt misbehaves as told."""

import atexit
import hashlib
import os
import tempfile
import threading
import time

import torch
from torch.utils.data import DataLoader, TensorDataset

from traind import Checkpoint, get_checkpoint, get_context, report
from traind.torch import prepare_data_loader, prepare_model

context = get_context()
rank = context.get_world_rank()


def wait_for_a_lock_that_is_never_freed():
    threading.Event().wait()


def misbehave():
    fault = os.environ.get("FAULT")
    if not fault or rank != int(os.environ["FAULTY_RANK"]) or context.get_attempt() > 1:
        return
    print("misbehaving at", time.time())
    if fault == "stall":
        wait_for_a_lock_that_is_never_freed()
    atexit.register(wait_for_a_lock_that_is_never_freed)
    raise ValueError("the labels are upside down")


torch.manual_seed(0)
data = TensorDataset(torch.randn(96, 8), torch.randn(96, 1))
net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
model = prepare_model(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
loader = prepare_data_loader(DataLoader(data, batch_size=4, shuffle=True))
parts = {"net": net, "optimizer": optimizer, "loader": loader}
step = 0

if checkpoint := get_checkpoint():
    saved = torch.load(f"{checkpoint.path}/state.pt")
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    step = saved["step"]
    print(f"resumed at step {step} from {checkpoint.path}")

for _ in range(loader.epoch, int(os.environ["EPOCHS"])):
    for x, y in loader:
        step += 1
        if step == 5:
            misbehave()
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        time.sleep(float(os.environ.get("PAUSE_S", "0")))
        print(f"step {step}/")
        with tempfile.TemporaryDirectory() as directory:
            saving = rank == 0 and step % 3 == 0
            if saving:
                state = {name: part.state_dict() for name, part in parts.items()}
                torch.save({**state, "step": step}, f"{directory}/state.pt")
            report({"step": step}, Checkpoint.from_directory(directory) if saving else None)

if rank == 0:
    weights = b"".join(weight.detach().numpy().tobytes() for weight in net.parameters())
    print("weights digest", hashlib.sha256(weights).hexdigest())
