"""Reach every loader inside dicts, lists and the frameworks' multi-loaders.

Multi-loaders are known by their attributes, so that no framework has to be imported.
"""

import copy
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ._containers import map_items

Leaf = Callable[[Any, str], Any]


def _is_lightning_combined(loader: Any) -> bool:
    return isinstance(getattr(type(loader), "flattened", None), property)


def _is_torchtnt_multi(loader: Any) -> bool:
    return isinstance(getattr(loader, "individual_dataloaders", None), Mapping)


def map_loaders(loaders: Any, leaf: Leaf, path: str = "loader") -> Any:
    """Replace each loader by `leaf(loader, path)`. A composite is copied if a child changed."""

    def child(key: Any, value: Any) -> Any:
        return map_loaders(value, leaf, f"{path}[{key!r}]")

    if isinstance(loaders, Mapping | list | tuple):
        return map_items(loaders, child)
    if _is_lightning_combined(loaders):
        attribute, iterator = "flattened", "_iterator"
    elif _is_torchtnt_multi(loaders):
        attribute, iterator = "individual_dataloaders", "current_iterator"
    else:
        return leaf(loaders, path)

    children = getattr(loaders, attribute)
    mapped = map_loaders(children, leaf, f"{path}.{attribute}")
    if mapped is children:
        return loaders
    result = copy.copy(loaders)
    setattr(result, attribute, mapped)
    setattr(result, iterator, None)  # it would go on reading the old children
    return result


def epoch_holders(loader: Any) -> list[Any]:
    """The samplers and dataset of a plain DataLoader that take `set_epoch`."""
    parts = [*sampler_chain(loader), getattr(loader, "dataset", None)]
    return [part for part in parts if callable(getattr(part, "set_epoch", None))]


def sampler_chain(loader: Any) -> list[Any]:
    """A DataLoader's batch sampler and sampler, and the samplers that these wrap."""
    chain: list[Any] = []
    for name in ("batch_sampler", "sampler"):
        sampler = getattr(loader, name, None)
        while sampler is not None and not any(sampler is seen for seen in chain):
            chain.append(sampler)
            sampler = getattr(sampler, "sampler", None)
    return chain


def set_epoch(loaders: Any, epoch: int) -> None:
    """Make the next pass over each loader epoch `epoch`, from its start.

    A position in that epoch that was just restored with `load_state_dict` is kept. `loaders` is
    one loader, or dicts, lists, CombinedLoaders and MultiDataLoaders of them, nested to any depth.
    """
    epoch = checked_epoch(epoch)
    opaque: dict[str, str] = {}

    def visit(loader: Any, path: str) -> Any:
        if callable(getattr(loader, "set_epoch", None)):
            loader.set_epoch(epoch)
        elif hasattr(loader, "dataset") and hasattr(loader, "sampler"):
            for holder in epoch_holders(loader):
                holder.set_epoch(epoch)
        elif loader is not None:
            opaque[path] = type(loader).__name__
        return loader

    map_loaders(loaders, visit)
    warn_opaque("set_epoch", opaque, "may repeat one order; give it a set_epoch method")


def checked_epoch(epoch: int) -> int:
    if operator.index(epoch) < 0:
        raise ValueError(f"the epoch is {epoch}; epochs are counted from 0")
    return operator.index(epoch)


def warn_opaque(caller: str, type_by_path: dict[str, str], consequence: str) -> None:
    if type_by_path:
        path, kind = next(iter(type_by_path.items()))
        more = f" and {len(type_by_path) - 1} more" if len(type_by_path) > 1 else ""
        message = f"{caller} cannot see into {path} ({kind}){more}, so it {consequence}"
        warnings.warn(message, stacklevel=3)
