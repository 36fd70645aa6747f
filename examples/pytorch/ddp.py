"""A plain DistributedDataParallel script, as one writes it for torchrun. It imports no traind.

    trainctl run -n 2 examples/pytorch/ddp.py

It learns to tell two rings of points apart. After a restart it resumes from $TRAIND_RUN_DIR.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def rings(count):
    points = torch.randn(count, 2, generator=torch.Generator().manual_seed(0))
    return TensorDataset(points, (points.norm(dim=1) > 1.2).long())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=5)
    epochs = parser.parse_args().epochs

    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    rank = dist.get_rank()

    torch.manual_seed(rank)  # DDP gives every rank the weights of rank 0
    net = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2)).to(device)
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    dataset = rings(1024)
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size=32, sampler=sampler)

    run_dir = os.environ.get("TRAIND_RUN_DIR")
    saved = Path(run_dir, "state.pt") if run_dir else None
    first_epoch = 0
    if saved and saved.exists():
        state = torch.load(saved, map_location=device)
        net.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first_epoch = state["epochs"]

    samples = 0
    for epoch in range(first_epoch, epochs):
        sampler.set_epoch(epoch)
        for points, labels in loader:
            loss = nn.functional.cross_entropy(model(points.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            samples += len(points)
        if rank == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")
        if rank == 0 and saved:
            state = {"model": net.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "epochs": epoch + 1}, saved.with_suffix(".new"))
            saved.with_suffix(".new").replace(saved)  # a kill leaves the old file or the new

    total = sum(parameter.double().sum().item() for parameter in net.parameters())
    print(f"rank {rank} trained on {samples} samples; its weights sum to {total}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
