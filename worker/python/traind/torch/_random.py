"""Draw from a sampler or stream under random state of its own.

Ranks can split one sequence only if all of them draw the same one, whatever each has seeded or
drawn meanwhile. So the generators that it may use are swapped in for each draw, and then out.
"""

import contextlib
import copy
import ctypes
import hashlib
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

_DIGEST_ITEMS = 32
_DIGEST_DEPTH = 8


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed, unrelated to that of any other `parts`."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little") >> 1


class _Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    seed: Callable[[int], Any]


def _adapt(source: Any) -> _Generator | None:
    if isinstance(source, torch.Generator):
        return _Generator(source.get_state, source.set_state, source.manual_seed)
    if source is random or type(source) is random.Random:
        return _Generator(source.getstate, source.setstate, source.seed)
    if (numpy := sys.modules.get("numpy")) is None:
        return None
    if source is numpy.random or isinstance(source, numpy.random.RandomState):
        return _Generator(
            source.get_state, source.set_state, lambda n: source.seed(divmod(n, 2**32))
        )
    if isinstance(source, numpy.random.Generator):
        bits = source.bit_generator
        return _Generator(
            lambda: bits.state,
            lambda state: setattr(bits, "state", state),
            lambda n: setattr(bits, "state", type(bits)(n).state),
        )
    return None


def global_generators() -> list[Any]:
    numpy = sys.modules.get("numpy")
    return [torch.default_generator, random, *([numpy.random] if numpy else [])]


def generators_of(owners: Iterable[Any]) -> list[Any]:
    """The random generators that `owners` hold as attributes."""
    values = (value for owner in owners for value in getattr(owner, "__dict__", {}).values())
    found = {id(value): value for value in values if _adapt(value)}
    return [value for value in found.values() if not isinstance(value, type(random))]


def seed_of(generator: Any) -> int:
    """A seed that follows from how the user seeded `generator`, which is left as it is."""
    if isinstance(generator, torch.Generator):
        return generator.initial_seed()
    return int(copy.deepcopy(generator).random() * 2**53)


Seeding = list[tuple[Any, int]]


def seeding(generators: list[Any], *parts: int | str) -> Seeding:
    return [(source, derive_seed(*parts, index)) for index, source in enumerate(generators)]


def seed_now(seeds: Seeding) -> None:
    for source, seed in seeds:
        if generator := _adapt(source):
            generator.seed(seed)


class Reader:
    """One pass over `source`, with the generators in `seeds` private to it."""

    def __init__(self, source: Iterable[Any], seeds: Seeding) -> None:
        self._generators = [adapted for each, _ in seeds if (adapted := _adapt(each))]
        self._states = [generator.get_state() for generator in self._generators]
        with self._own_state():
            seed_now(seeds)
            self._items = iter(source)
        self._ahead: list[Any] = []
        self._error: Exception | None = None

    @contextlib.contextmanager
    def _own_state(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        current = [generator.get_state() for generator in self._generators]
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.set_state(state)
        self._states = current

    def share_random_state(self) -> None:
        """From now on, draw from the process's generators."""
        self._generators, self._states = [], []

    def peek(self, count: int) -> list[Any]:
        """The next `count` items, or those before the end or an error, which `take` will raise."""
        if len(self._ahead) < count and self._error is None:
            try:
                with self._own_state():
                    for item in itertools.islice(self._items, count - len(self._ahead)):
                        # A batch sampler may fill and yield one list again and again.
                        self._ahead.append(item.copy() if type(item) is list else item)
            except Exception as error:
                self._error = error
        return self._ahead[:count]

    def take(self, count: int) -> list[Any]:
        items = self.peek(count)
        if len(items) < count and self._error is not None:
            raise self._error
        del self._ahead[:count]
        return items

    def skip(self, count: int) -> None:
        count -= len(self.take(min(count, len(self._ahead))))
        if count > 0:
            with self._own_state():
                next(itertools.islice(self._items, count, count), None)

    def digest(self) -> str:
        """Equal for two readers, in any process, whose next few items are equal."""
        digest = hashlib.sha256()
        for part in _content(self.peek(_DIGEST_ITEMS), _DIGEST_DEPTH):
            digest.update(part + b"\0")
        return digest.hexdigest()


def _content(value: Any, depth: int) -> Iterator[bytes]:
    """Pickles will not do: those of equal tensors differ."""
    children: Iterable[Any] = ()
    if isinstance(value, torch.Tensor):
        dense = (
            value.detach().cpu().to_dense().flatten().clone(memory_format=torch.contiguous_format)
        )
        yield ctypes.string_at(dense.data_ptr(), dense.nbytes)
    elif isinstance(value, Mapping):
        children = value.items()
    elif isinstance(value, list | tuple):
        children = value
    elif isinstance(value, set | frozenset):
        children = sorted(value, key=repr)
    elif getattr(getattr(value, "dtype", None), "hasobject", False):
        children = [value.tolist()]
    elif hasattr(value, "tobytes"):  # arrays and images
        yield value.tobytes()
    elif hasattr(value, "__dict__"):
        children = vars(value).items()
    elif " at 0x" not in (text := repr(value)):  # an address says nothing of the content
        yield text.encode(errors="backslashreplace")
    if depth > 0:
        for child in children:
            yield from _content(child, depth - 1)
