"""Batches of a dataset that is read by index.

A plan lists this rank's indices step by step, and a copy of the user's DataLoader loads them, so
its class and every setting stay. Skipping to a position only skips indices.
"""

import collections
import copy
import itertools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
)

from .._composite import sampler_chain
from .._data import shuffled_slice
from .._library import TraindError
from ._group import exchange
from ._random import Reader, derive_seed, generators_of, global_generators, seed_of, seeding
from ._split import Items, Split, Step
from ._transfer import look_ahead

Plan = Iterator[tuple[list[Any], Step]]

_RANK_COUNTS = ("num_replicas", "world_size")


def is_plain(sampler: Any) -> bool:
    """Whether it is a sampler that DataLoader makes by itself: each index once."""
    if type(sampler) is RandomSampler:
        return not sampler.replacement and len(sampler) == len(sampler.data_source)
    return type(sampler) is SequentialSampler and hasattr(sampler.data_source, "__len__")


def _splits_itself(sampler: Any) -> bool:
    return any(hasattr(sampler, name) for name in (*_RANK_COUNTS, "rank"))


def _warn_if_made_for_one_rank(samplers: list[Any], world_size: int) -> None:
    """A sampler that was built before the process group often takes itself for the only one."""
    for sampler, name in itertools.product(samplers, _RANK_COUNTS):
        if getattr(sampler, name, None) == 1:
            warnings.warn(
                f"{type(sampler).__name__} has {name}=1, so traind gives each of the {world_size} "
                "ranks all of its samples; build it with the rank and world size of "
                "get_context(), or pass add_dist_sampler=False if that is meant",
                stacklevel=2,
            )
            return


class _EachOnce:
    """0 to length - 1, in libtraind's order if there is a seed. Skipping costs nothing."""

    def __init__(self, length: int, seed: int | None, epoch: int) -> None:
        self._length, self._seed, self._epoch = length, seed, epoch
        self._next = 0

    def peek(self, count: int) -> list[int]:
        count = min(count, self._length - self._next)
        if self._seed is None or count <= 0:
            return list(range(self._next, self._next + count))
        return shuffled_slice(self._length, self._seed, self._epoch, self._next, count)

    def take(self, count: int) -> list[int]:
        indices = self.peek(count)
        self.skip(count)
        return indices

    def skip(self, count: int) -> None:
        self._next += count


class _Feed:
    """The sampler of the loading DataLoader. It notes each step that it hands out."""

    def __init__(self, source: "SampledSource") -> None:
        self._source = source
        self.plan: Plan = iter(())
        self.steps: collections.deque[Step] = collections.deque()

    def __len__(self) -> int:
        return self._source.steps()

    def __iter__(self) -> Iterator[Any]:
        for items, step in self.plan:
            self.steps.append(step)
            yield items if self._source.groups_items else items[0]


class SampledSource:
    def __init__(self, loader: DataLoader[Any], split: Split, seed: int, may_split: bool) -> None:
        self.seed = seed
        self._loader = loader
        self._rank, self._world_size = split.rank, split.world_size
        self._persistent: tuple[DataLoader[Any], _Feed] | None = None
        self._sampler: Any = loader.sampler
        self.groups_items = loader.batch_size is not None
        self._whole_batches = loader.batch_sampler is not None and not self.groups_items
        if self._whole_batches:
            self._sampler = loader.batch_sampler
            inner = getattr(self._sampler, "sampler", None)
            if type(self._sampler) is BatchSampler and type(inner) is DistributedSampler:
                drop_last = self._sampler.drop_last and not split.evaluation
                split = replace(split, batch_size=self._sampler.batch_size, drop_last=drop_last)
                self._sampler, self.groups_items, self._whole_batches = inner, True, False

        self._self_split = any(_splits_itself(each) for each in sampler_chain(loader))
        if may_split and split.world_size > 1:
            _warn_if_made_for_one_rank(sampler_chain(loader), split.world_size)
        self._shared = may_split and not self._self_split
        if type(self._sampler) is DistributedSampler:
            # Its own rank counts, not the job's: ranks that share a model may share data too.
            self._shared = True
            self._rank = self._sampler.rank
            split = replace(
                split, rank=self._rank, world_size=self._sampler.num_replicas, like_torch=True
            )
        self.split = split if self._shared else replace(split, rank=0, world_size=1)
        self._native = self._shared and is_plain(self._sampler)
        self._foreign = self._shared and not (self._native or self._self_split)
        self._opening: str | None = None  # the digest of a foreign order's first items
        generators = generators_of(sampler_chain(loader))
        # Where traind does not split, the user's seeding may be what tells the ranks apart.
        self._own_seeds = [] if self._shared else [seed_of(each) for each in generators]
        if self._foreign and split.world_size > 1:
            self._compare_orders()

    def _compare_orders(self) -> None:
        if isinstance(self._sampler, Iterator):  # looking would use it up
            return
        digests = exchange("the start of a sampler", self._reader(0).digest())
        differing = [rank for rank, digest in enumerate(digests) if digest != digests[0]]
        if differing:
            raise ValueError(
                f"{type(self._sampler).__name__} gives ranks {differing} another order than "
                "rank 0, so traind cannot split it. If it splits itself by rank, pass "
                "add_dist_sampler=False; if not, build it the same way on every rank"
            )

    def _order(self, epoch: int) -> Items:
        if not self._native:
            return self._reader(epoch)
        shuffle = type(self._sampler) is RandomSampler
        return _EachOnce(self.total(), self.seed if shuffle else None, epoch)

    def _reader(self, epoch: int) -> Reader:
        if type(self._sampler) is DistributedSampler:
            whole = copy.copy(self._sampler)
            whole.seed, whole.epoch, whole.drop_last = self.seed, epoch, False
            whole.rank, whole.num_replicas = 0, 1
            whole.num_samples = whole.total_size = len(whole.dataset)  # type: ignore[arg-type]
            return Reader(list(whole)[: self.total()], [])
        # Ranks that were told not to split would draw identical batches under one seed.
        rank = 0 if self._shared or self._self_split else self._rank
        own = seeding(
            generators_of(sampler_chain(self._loader)), self.seed, epoch, *self._own_seeds
        )
        return Reader(self._sampler, seeding(global_generators(), self.seed, epoch, rank) + own)

    def total(self) -> int:
        """Items in an epoch, over all the ranks that share it."""
        if type(self._sampler) is not DistributedSampler:
            return len(self._sampler)
        size = len(self._sampler.dataset)  # type: ignore[arg-type]
        cut = self._sampler.drop_last and not self.split.evaluation
        return size - size % self.split.world_size if cut else size

    def identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {"unit": "batches" if self._whole_batches else "samples"}
        if hasattr(self._loader.dataset, "__len__") and self._shared:
            identity["dataset_size"] = len(self._loader.dataset)
        if not self._shared:
            identity["world_size"] = self._world_size
        return identity

    def state(self) -> dict[str, Any]:
        return {"opening": self._opening}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._opening = state.get("opening")
        if self._shared:
            self.seed = state["seed"]

    def stop_processes(self) -> None:
        self._persistent = None

    def steps(self) -> int:
        return self.split.steps(self.total())

    def _check_opening(self, order: Reader, epoch: int, start: int) -> None:
        """A sampler that shuffles a list of its own in place starts afresh in a new process."""
        saved, self._opening = self._opening, order.digest()
        if start and saved not in (None, self._opening):
            warnings.warn(
                f"{type(self._sampler).__name__} gives epoch {epoch} another order than when the "
                "position was saved, so traind repeats some of that epoch's samples and misses "
                "others; let its order follow from the epoch alone, as by shuffling a copy of "
                "its list",
                stacklevel=2,
            )

    def indices(self, epoch: int, start: int) -> Iterator[Any]:
        for items, _ in self._plan(self._order(epoch), start):
            yield from items

    def _plan(self, order: Items, start: int) -> Plan:
        for (items, step), last in look_ahead(self.split.shares(order, start)):
            padding = len(items[0]) if self._whole_batches and step.padding else step.padding
            yield items, Step(step.advance, padding, last)

    def _torch_loader(self) -> tuple[DataLoader[Any], _Feed]:
        if self._persistent is not None:
            return self._persistent
        loader, feed = copy.copy(self._loader), _Feed(self)
        # DataLoader forbids assigning these, and its subclasses' constructors are unknown.
        fed = "sampler" if loader.batch_sampler is None else "batch_sampler"
        vars(loader).update({fed: feed, "_iterator": None})
        if loader.persistent_workers:
            self._persistent = loader, feed
        return loader, feed

    def batches(self, epoch: int, start: int) -> Iterator[tuple[Any, Step]]:
        loader, feed = self._torch_loader()
        steps: collections.deque[Step] = collections.deque()
        order = self._order(epoch)
        if self._foreign and isinstance(order, Reader):
            self._check_opening(order, epoch, start)
        feed.plan, feed.steps = self._plan(order, start), steps
        # torch seeds Python, numpy and itself in each loader process from this.
        seed = derive_seed(self.seed, epoch, start, self._rank)
        loader.generator = torch.Generator().manual_seed(seed)
        for batch in loader:
            if not steps:
                raise TraindError(
                    f"{type(loader).__name__} yields batches that its sampler did not ask for, so "
                    "traind cannot split it; prepare a plain DataLoader and wrap that instead"
                )
            yield batch, steps.popleft()
