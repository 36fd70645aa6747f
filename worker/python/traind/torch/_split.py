"""Split one sequence among ranks, step by step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


class Step(NamedTuple):
    """What handing out one batch means."""

    advance: int  # how far the position moves: the items that all ranks took, less padding
    padding: int  # how many of this rank's items, at the end, are repeats
    last: bool


class Items(Protocol):
    """An epoch's sequence, read from its start."""

    def peek(self, count: int) -> list[Any]: ...

    def take(self, count: int) -> list[Any]: ...

    def skip(self, count: int) -> None: ...


class Source(Protocol):
    """Where a prepared loader gets this rank's batches from."""

    seed: int

    def identity(self) -> dict[str, Any]:
        """What must be the same for a position to mean the same."""

    def state(self) -> dict[str, Any]:
        """What it adds to a saved position."""

    def restore(self, state: Mapping[str, Any]) -> None: ...

    def stop_processes(self) -> None:
        """End persistent loader processes."""

    def steps(self) -> int:
        """Batches in a whole epoch. TypeError if that is not known."""

    def batches(self, epoch: int, start: int) -> Iterator[tuple[Any, Step]]: ...


@dataclass(frozen=True)
class Split:
    """Each step is a slice of the sequence, and each rank takes a run of that slice.

    In training, ranks that would get fewer items in the last step repeat one from the start.
    `like_torch` deals the items out in turn and pads before it drops, as DistributedSampler does.
    """

    rank: int
    world_size: int
    batch_size: int
    drop_last: bool
    evaluation: bool
    like_torch: bool = False

    def items(self, total: int) -> int:
        """How many of `total` items this rank gets, with padding and before drop_last."""
        if self.evaluation:
            return len(range(self.rank, total, self.world_size))
        return -(-total // self.world_size)

    def steps(self, total: int) -> int:
        whole, rest = divmod(total, self.batch_size * self.world_size)
        return whole + self._is_step(rest)

    def _is_step(self, taken: int) -> bool:
        if not self.drop_last:
            return self.items(taken) > 0
        mine = self.items(taken) if self.like_torch else taken // self.world_size
        return mine == self.batch_size

    def shares(self, reader: Items, start: int) -> Iterator[tuple[list[Any], Step]]:
        """This rank's items of each step from position `start` on. `Step.last` is not set."""
        first = reader.peek(self.world_size)
        reader.skip(start)
        while self._is_step(len(taken := reader.take(self.batch_size * self.world_size))):
            each, extra = divmod(len(taken), self.world_size)
            if self.like_torch:
                mine = taken[self.rank :: self.world_size]
            else:
                begin = self.rank * each + min(self.rank, extra)
                mine = taken[begin : begin + each + (self.rank < extra)]
            padding = self.items(len(taken)) - len(mine)
            if padding:
                mine.append(first[(self.rank - extra) % len(first)])
            yield mine, Step(len(taken), padding, last=False)
