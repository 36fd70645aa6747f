"""Batches of a dataset that can only be read from its start.

Every loader process of every rank has its own copy of the stream, and the dataset may or may not
split itself among them. To find out, each reads the first items under one seed. Where these are
the same, traind splits: all read on, and each keeps its share. Where they differ, it does not.
"""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from ._group import exchange
from ._random import Reader, derive_seed, global_generators, seed_now, seeding
from ._split import Split, Step
from ._transfer import look_ahead


@dataclass
class _Stream(IterableDataset[Any]):
    """Runs in each loader process, and yields whole batches as (batch, advance, padding)."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    split: Split
    rank: int
    cursor: torch.Tensor  # seed, epoch, start; shared, so that persistent processes see it
    same_in_processes: bool = True
    same_on_ranks: bool = True
    probe: bool = False
    opened: Reader | None = None

    def open(self) -> Reader:
        seed, epoch, _ = self.cursor.tolist()
        process = info.id if (info := get_worker_info()) else 0
        if info:
            seed_now(seeding(global_generators(), seed, epoch, "rank", self.rank, process))
        if callable(getattr(self.dataset, "set_epoch", None)):
            self.dataset.set_epoch(epoch)
        copy = 0 if self.same_in_processes else process
        shared = self.same_on_ranks or (self.same_in_processes and info and info.num_workers > 1)
        private = global_generators() if shared else []
        return Reader(self.dataset, seeding(private, seed, epoch, copy))

    def __iter__(self) -> Iterator[Any]:
        reader = self.opened or self.open()
        if self.probe:
            yield reader.digest()
            return
        shares = self.split.shares(reader, start=int(self.cursor[2]))
        if self.same_in_processes and (info := get_worker_info()):
            shares = itertools.islice(shares, info.id, None, info.num_workers)
        for items, step in shares:
            yield self.collate(items if self.batched else items[0]), step.advance, step.padding


def _unchanged(batch: Any) -> Any:
    return batch


def _start_process(worker_init_fn: Callable[[int], None] | None, process: int) -> None:
    """Show the user's own dataset to code that asks get_worker_info() for it."""
    info: Any = get_worker_info()
    vars(info)["dataset"] = info.dataset.dataset
    if worker_init_fn is not None:
        worker_init_fn(process)


class StreamSource:
    def __init__(self, loader: DataLoader[Any], split: Split, seed: int, may_split: bool) -> None:
        self.seed = seed
        self._loader = loader
        self._world_size = split.world_size
        self._persistent: DataLoader[Any] | None = None
        self._stream = _Stream(
            dataset=loader.dataset,
            collate=loader.collate_fn,
            batched=loader.batch_size is not None,
            split=split,
            rank=split.rank,
            cursor=self._cursor(0, 0),
        )
        self._opened: Reader | None = None
        self._opened_at = self._stream.cursor.tolist()
        if not may_split:
            self._stream.same_in_processes = loader.num_workers <= 1
            self._stream.same_on_ranks = False
        elif split.world_size > 1 or loader.num_workers > 1:
            self._compare_copies()
        if not self._stream.same_on_ranks:
            self._stream.split = replace(split, rank=0, world_size=1)

    def _cursor(self, epoch: int, start: int) -> torch.Tensor:
        return torch.tensor([derive_seed(self.seed), epoch, start], device="cpu")

    def _compare_copies(self) -> None:
        if self._loader.num_workers == 0:
            self._opened = self._stream.open()  # kept, as the stream may not start twice
            digests = [self._opened.digest()]
        else:
            probe = self._torch_loader(replace(self._stream, probe=True), persistent=False)
            digests = list(probe)
        by_rank = exchange("the start of a dataset", digests)
        self._stream.same_in_processes = all(len(set(each)) == 1 for each in by_rank)
        self._stream.same_on_ranks = all(each == digests for each in by_rank)
        if not self._stream.same_on_ranks:
            if self._opened:
                self._opened.share_random_state()
            warnings.warn(
                f"{type(self._loader.dataset).__name__} yields different items on each rank, so "
                "traind does not split it. If it splits itself by rank, pass "
                "add_dist_sampler=False; if not, every rank reads all of it: seed it the same "
                "on every rank",
                stacklevel=2,
            )

    def _torch_loader(self, stream: _Stream, persistent: bool) -> DataLoader[Any]:
        loader = self._loader
        rank = 0 if stream.same_on_ranks else stream.rank
        seed = derive_seed(self.seed, int(stream.cursor[1]), rank)
        return DataLoader(
            stream,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=loader.num_workers,
            pin_memory=loader.pin_memory,
            timeout=loader.timeout,
            worker_init_fn=functools.partial(_start_process, loader.worker_init_fn),
            multiprocessing_context=loader.multiprocessing_context,
            generator=torch.Generator().manual_seed(seed),
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=persistent,
            in_order=stream.probe or loader.in_order,
        )

    def identity(self) -> dict[str, Any]:
        if self._stream.same_in_processes and self._stream.same_on_ranks:
            return {"unit": "samples"}
        return {
            "unit": "batches of one rank",
            "world_size": self._world_size,
            "num_workers": self._loader.num_workers,
            "batch_size": self._loader.batch_size,
        }

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        if self._stream.same_on_ranks:
            self.seed = state["seed"]

    def stop_processes(self) -> None:
        self._persistent = None

    def steps(self) -> int:
        return self._stream.split.steps(len(self._stream.dataset))

    def batches(self, epoch: int, start: int) -> Iterator[tuple[Any, Step]]:
        by_sample = self._stream.same_in_processes and self._stream.same_on_ranks
        cursor = self._cursor(epoch, start if by_sample else 0)
        opened, self._opened = self._opened, None
        if cursor.tolist()[:2] != self._opened_at[:2]:
            opened = None

        self._stream.collate = self._loader.collate_fn
        if not self._loader.persistent_workers:
            stream = replace(self._stream, cursor=cursor, opened=opened)
            loader = self._torch_loader(stream, persistent=False)
        else:
            self._stream.cursor.share_memory_().copy_(cursor)  # type: ignore[no-untyped-call]
            if self._persistent is None:
                self._persistent = self._torch_loader(self._stream, persistent=True)
            loader = self._persistent

        batches = itertools.islice(loader, 0 if by_sample else start, None)
        for (batch, advance, padding), last in look_ahead(batches):
            yield batch, Step(advance if by_sample else 1, padding, last)
