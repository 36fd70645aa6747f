"""Move batches of any nesting to a device, on a side stream when it is a GPU."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch.nn.utils.rnn import PackedSequence

from .._containers import map_items

T = TypeVar("T")

_PLAIN = (str, bytes, bytearray, int, float, type(None), type)


def move(batch: Any, device: torch.device, moved: Callable[[Any], None] = lambda _: None) -> Any:
    """`batch` with each tensor on `device` and all else as it was; `moved` sees what was moved."""

    def visit(_key: Any, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return value
        # A PackedSequence is a tuple, but its batch sizes have to stay on the CPU.
        if isinstance(value, torch.Tensor | PackedSequence):
            return to_device(value)
        if isinstance(value, Mapping | MutableSequence | tuple):
            return map_items(value, visit)
        if dataclasses.is_dataclass(value):
            return visit_attributes(value, [field.name for field in dataclasses.fields(value)])
        if isinstance(value, SimpleNamespace):
            return visit_attributes(value, list(vars(value)))
        if callable(getattr(type(value), "to", None)):  # a graph, or a batch class of the user's
            result = value.to(device)
            moved(result)
            return value if result is None else result
        return value

    def to_device(value: torch.Tensor | PackedSequence) -> Any:
        # A copy to the host that does not block could be read before it has landed.
        result = value.to(device, non_blocking=device.type == "cuda")
        for part in result if isinstance(result, PackedSequence) else [result]:
            moved(part)
        return result

    def visit_attributes(value: Any, names: list[str]) -> Any:
        old = {name: getattr(value, name) for name in names if hasattr(value, name)}
        new = map_items(old, visit)
        if new is old:
            return value
        result = copy.copy(value)
        for name, item in new.items():
            object.__setattr__(result, name, item)  # also for a frozen dataclass
        return result

    return visit(None, batch)


def look_ahead(items: Iterator[T]) -> Iterator[tuple[T, bool]]:
    """Yield (item, is it the last). An error in fetching an item is raised in that item's turn."""
    try:
        current = next(items)
    except StopIteration:
        return
    while True:
        try:
            following = next(items)
        except StopIteration:
            break
        except Exception:
            yield current, False
            raise
        yield current, False
        current = following
    yield current, True


def prefetch_to_gpu(steps: Iterator[tuple[Any, T]], gpu: torch.device) -> Iterator[tuple[Any, T]]:
    """Copy the batch of each (batch, tag) while the loop works on the one before.

    The consumer's stream waits for its own batch's event only, and is recorded on each tensor,
    so that the allocator does not reuse memory that a queued kernel will still read.
    """
    side: Any = torch.cuda.Stream(gpu)  # type: ignore[no-untyped-call]

    def start_copies() -> Iterator[tuple[Any, T, list[Any], Any]]:
        for batch, tag in steps:
            parts: list[Any] = []
            # The batch may hold results of the consumer's stream, and memory of a class with no
            # record_stream may be reused only after that stream's queued work.
            side.wait_stream(torch.cuda.current_stream(gpu))
            with torch.cuda.stream(side):
                on_gpu = move(batch, gpu, parts.append)
            yield on_gpu, tag, parts, side.record_event()

    for (batch, tag, parts, copied), _ in look_ahead(start_copies()):
        consumer = torch.cuda.current_stream(gpu)
        consumer.wait_event(copied)
        for part in parts:
            if isinstance(part, torch.Tensor) and part.is_cuda and part.layout == torch.strided:
                part.record_stream(consumer)
        yield batch, tag
