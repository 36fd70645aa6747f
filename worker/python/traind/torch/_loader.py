"""prepare_data_loader, and the loader that it returns."""

import inspect
import operator
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, overload

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, SequentialSampler

from .._composite import epoch_holders, map_loaders, sampler_chain, warn_opaque
from .._progress import COMPUTING, mark, watch_batches
from ._array_loader import ArrayLoader
from ._devices import get_device, make_current
from ._group import exchange, join_group
from ._model import allow_uneven_forwards
from ._position import Position
from ._random import generators_of, seed_of
from ._sampled import SampledSource
from ._split import Source, Split
from ._streams import StreamSource
from ._transfer import move, prefetch_to_gpu

Loaders = TypeVar("Loaders")

_SETTINGS = frozenset(inspect.signature(DataLoader.__init__).parameters)


@overload
def prepare_data_loader(
    data_loader: DataLoader[Any],
    add_dist_sampler: bool = ...,
    move_to_device: bool = ...,
    auto_transfer: bool = ...,
    *,
    evaluation: bool = ...,
    seed: int | None = ...,
) -> "PreparedLoader": ...
@overload
def prepare_data_loader(
    data_loader: Loaders,
    add_dist_sampler: bool = ...,
    move_to_device: bool = ...,
    auto_transfer: bool = ...,
    *,
    evaluation: bool = ...,
    seed: int | None = ...,
) -> Loaders: ...
def prepare_data_loader(
    data_loader: Any,
    add_dist_sampler: bool = True,
    move_to_device: bool = True,
    auto_transfer: bool = True,
    *,
    evaluation: bool = False,
    seed: int | None = None,
) -> Any:
    """Give each rank its share of a DataLoader, a new order each pass, and batches on the primary.

    Call it on every rank. `data_loader` may also be dicts, lists, CombinedLoaders and
    MultiDataLoaders of loaders, and comes back in that shape. A prepared loader stays as it is.

    add_dist_sampler: False if the loader already yields only this rank's data.
    move_to_device: False leaves batches where they are loaded.
    auto_transfer: False copies each batch when it is needed, not one ahead on a side stream.
    evaluation: give each sample once, with no padding or dropping; ranks' steps may then differ.
    seed: of the order. By default, that of rank 0's sampler or generator, or else 0.
    """
    opaque: dict[str, str] = {}

    def prepare(loader: Any, path: str) -> Any:
        if isinstance(loader, PreparedLoader | ArrayLoader):
            if evaluation and not loader.evaluation:
                raise ValueError(
                    f"{path} is already prepared for training; "
                    "pass evaluation=True when it is first made or prepared"
                )
        elif isinstance(loader, DataLoader):
            source = _source(loader, add_dist_sampler, evaluation, seed)
            device = get_device() if move_to_device else None
            return PreparedLoader(
                loader, source, device, auto_transfer, evaluation, on_all_ranks=add_dist_sampler
            )
        elif loader is not None:
            opaque[path] = type(loader).__name__
        return loader

    join_group()
    prepared = map_loaders(data_loader, prepare)
    advice = "is not split among ranks or moved; prepare the DataLoaders that it holds"
    warn_opaque("prepare_data_loader", opaque, advice)
    return prepared


def _source(loader: DataLoader[Any], may_split: bool, evaluation: bool, seed: int | None) -> Source:
    rank, world_size = join_group()
    drop_last = loader.drop_last and not evaluation
    split = Split(rank, world_size, loader.batch_size or 1, drop_last, evaluation)
    seed = _default_seed(loader, may_split) if seed is None else operator.index(seed)
    no_length = type(loader.sampler) is SequentialSampler and not hasattr(loader.dataset, "__len__")
    custom_batches = loader.batch_size is None and loader.batch_sampler is not None
    if not isinstance(loader.dataset, IterableDataset) and (custom_batches or not no_length):
        return SampledSource(loader, split, seed, may_split)
    if type(loader).__iter__ is not DataLoader.__iter__:
        warnings.warn(
            f"{type(loader).__name__}.__iter__ is not used, since its dataset is a stream; "
            "move its work into the dataset or the collate function",
            stacklevel=2,
        )
    return StreamSource(loader, split, seed, may_split)


def _default_seed(loader: DataLoader[Any], may_split: bool) -> int:
    samplers = sampler_chain(loader)
    for sampler in samplers:
        if isinstance(sampler, DistributedSampler) and hasattr(sampler, "seed"):
            return int(sampler.seed)
    if not (generators := generators_of([*samplers, loader])):
        return 0
    seed = seed_of(generators[0])
    return int(exchange("a loader's seed", seed)[0]) if may_split else seed


class PreparedLoader(DataLoader[Any]):
    """This rank's view of a DataLoader, whose settings it shows as its own.

    `padding` is the number of samples at the end of the latest batch that are repeats, added so
    that every rank takes the same number of steps.
    """

    def __init__(
        self,
        loader: DataLoader[Any],
        source: Source,
        device: torch.device | None,
        side_stream: bool,
        evaluation: bool,
        on_all_ranks: bool,
    ) -> None:
        self._loader = loader
        self._source = source
        self._device = device
        self._side_stream = side_stream
        self._uneven_steps = on_all_ranks and evaluation
        self._equal_steps = on_all_ranks and not evaluation
        self._position = Position()
        self._iterator = None
        self._epochs_seen = self._epochs_of_parts()
        if isinstance(loader.sampler, DistributedSampler):
            self.set_epoch(getattr(loader.sampler, "epoch", 0))
        self.evaluation = evaluation
        self.padding = 0
        weakref.finalize(self, source.stop_processes)

    def __getattr__(self, name: str) -> Any:
        if name == "_loader":  # not set yet, in a copy that is being made
            raise AttributeError(name)
        return _RankSampler(self) if name == "sampler" else getattr(self._loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SETTINGS:
            setattr(self._loader, name, value)
        else:
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return self._source.steps()

    @property
    def epoch(self) -> int:
        """The epoch under way, or between epochs the next."""
        if not self._position.in_pass:  # in a pass, a sampler may be counting by itself
            self._follow_parts()
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass `epoch` from its start, unless a position in it was just restored."""
        self._position.set_epoch(epoch)
        self._epochs_seen = self._epochs_of_parts()

    def state_dict(self) -> dict[str, Any]:
        """The position after the latest batch. It is the same on every rank while training."""
        if not self._position.in_pass:
            self._follow_parts()
        if self._position.consumed and self.num_workers > 1 and not self._loader.in_order:
            warnings.warn(
                "a loader with in_order=False resumes inside an epoch only roughly", stacklevel=2
            )
        source = self._source
        return self._position.state(source.seed, source.identity()) | source.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass carry on from `state`, which any number of ranks may have saved."""
        self._position.restore(state, self._source.identity())
        self._source.restore(state)
        self._epochs_seen = self._epochs_of_parts()

    def _epochs_of_parts(self) -> list[Any]:
        return [getattr(part, "epoch", None) for part in epoch_holders(self._loader)]

    def _follow_parts(self) -> None:
        """Obey a script that calls set_epoch on the sampler or dataset that it made."""
        for now, before in zip(self._epochs_of_parts(), self._epochs_seen, strict=True):
            if isinstance(now, int) and now != before:
                self.set_epoch(now)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._follow_parts()
        position = self._position
        if not position.begin_pass():
            return
        this_pass = position.current_pass
        for holder in epoch_holders(self._loader):
            holder.set_epoch(position.epoch)
        self._epochs_seen = self._epochs_of_parts()
        make_current(self._device or get_device())
        if self._uneven_steps:
            allow_uneven_forwards()

        steps = self._source.batches(position.epoch, position.consumed)
        if (device := self._device) is not None:
            if device.type == "cuda" and self._side_stream:
                steps = prefetch_to_gpu(steps, device)
            else:
                steps = ((move(batch, device), step) for batch, step in steps)
        for batch, step in watch_batches(steps, self._equal_steps):
            position.advance(this_pass, step.advance, step.last)
            self.padding = step.padding
            yield batch
        position.end_pass(this_pass)
        if self._uneven_steps:
            mark(COMPUTING)  # the one point of an evaluation that every rank passes


class _RankSampler(DistributedSampler[Any]):
    """What `loader.sampler` shows. Scripts and frameworks call set_epoch on it, and its class
    tells frameworks that the loader is split already."""

    def __init__(self, prepared: PreparedLoader) -> None:
        self._prepared = prepared

    def __getattr__(self, name: str) -> Any:
        if name == "_prepared":
            raise AttributeError(name)
        if name in ("rank", "num_replicas"):
            return dict(zip(("rank", "num_replicas"), join_group(), strict=True))[name]
        return getattr(self._prepared._loader.sampler, name)

    def set_epoch(self, epoch: int) -> None:
        self._prepared.set_epoch(epoch)

    def _sampled(self) -> SampledSource:
        if not isinstance(source := self._prepared._source, SampledSource):
            raise TypeError("a loader over a stream has no indices")
        return source

    def __len__(self) -> int:
        source = self._sampled()
        return source.split.items(source.total())

    def __iter__(self) -> Iterator[Any]:
        """This rank's indices in the next pass."""
        yield from self._sampled().indices(*self._prepared._position.next_start())
