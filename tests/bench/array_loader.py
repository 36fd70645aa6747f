"""ArrayLoader against torch's DataLoader and hand-written index_select, on Fashion-MNIST in memory.

Every contender yields shuffled (image, label) batches of bytes. They take turns, an epoch each,
and each is given its best epoch. The exit status is 1 if a target is missed.
"""

import argparse
import gzip
import os
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset

from traind.torch import ArrayLoader

BATCH_SIZE = 256
TARGET_OVER_DATALOADER = 20
TARGET_OVER_INDEX_SELECT = 1


def read_idx(path, header_bytes):
    content = bytearray(gzip.decompress(path.read_bytes()))
    return torch.frombuffer(content, dtype=torch.uint8, offset=header_bytes).clone()


class IndexSelect:
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __iter__(self):
        for rows in torch.randperm(len(self.images)).split(BATCH_SIZE):
            yield self.images.index_select(0, rows), self.labels.index_select(0, rows)


def samples_per_second(loader, expected):
    start, samples = time.perf_counter(), 0
    for images, _ in loader:
        samples += images.shape[0]
    seconds = time.perf_counter() - start
    assert samples == expected
    return samples / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # all contenders deliver to host memory
    torch.set_num_threads(1)
    images = read_idx(arguments.data / "train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read_idx(arguments.data / "train-labels-idx1-ubyte.gz", 8)

    cores = len(os.sched_getaffinity(0))
    torch_loaders = {
        f"DataLoader, num_workers={workers}": DataLoader(
            TensorDataset(images, labels),
            BATCH_SIZE,
            shuffle=True,
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        for workers in (0, 1, 2, 4, 8, 16)
        if workers <= cores
    }
    contenders = {
        **torch_loaders,
        "index_select": IndexSelect(images, labels),
        "ArrayLoader": ArrayLoader(images, labels, global_batch_size=BATCH_SIZE, shuffle=True),
    }
    best = dict.fromkeys(contenders, 0.0)
    for _ in range(arguments.rounds):
        for name, loader in contenders.items():
            best[name] = max(best[name], samples_per_second(loader, len(images)))

    print(f"Fashion-MNIST, batch {BATCH_SIZE}, {cores} cores, best of {arguments.rounds} epochs")
    for name, rate in best.items():
        print(f"  {name:<28}{rate:>12,.0f} samples/s")
    missed = False
    for peer, target in (
        (max(torch_loaders, key=best.get), TARGET_OVER_DATALOADER),
        ("index_select", TARGET_OVER_INDEX_SELECT),
    ):
        ratio = best["ArrayLoader"] / best[peer]
        missed |= ratio < target
        verdict = "missed" if ratio < target else "met"
        print(f"ArrayLoader is {ratio:.1f} times {peer}; the target of {target} is {verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
