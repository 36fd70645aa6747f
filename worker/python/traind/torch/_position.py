"""Where a loader is, and where its next pass starts."""

from collections.abc import Mapping
from typing import Any

from .._composite import checked_epoch

_STATE_VERSION = 1


class Position:
    """(epoch, consumed) names what comes next; after an epoch's last batch it is (epoch + 1, 0).

    A pass that is left early keeps its position for `state`, but the next pass is the next epoch.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.consumed = 0
        self.current_pass = 0
        self.in_pass = False
        self._restored = False
        # The last batch of the epoch before is handed out, but the loop has not come back yet.
        self._at_end = False
        self._skip_pass = False

    def next_start(self) -> tuple[int, int]:
        return (self.epoch + 1, 0) if self.in_pass else (self.epoch, self.consumed)

    def _move_to(self, epoch: int, consumed: int) -> None:
        self.epoch, self.consumed = epoch, consumed
        self.in_pass = self._restored = self._at_end = self._skip_pass = False
        self.current_pass += 1  # an iterator that is still open no longer moves the position

    def set_epoch(self, epoch: int) -> None:
        epoch = checked_epoch(epoch)
        if self._restored and epoch == self.epoch:
            self._skip_pass = False
        elif self._restored and self._at_end and epoch == self.epoch - 1:
            self._skip_pass = True  # nothing is left of that epoch
        else:
            self._move_to(epoch, 0)

    def begin_pass(self) -> bool:
        """Move to the start of the next pass. False if that pass is empty."""
        skip = self._skip_pass
        self._move_to(*self.next_start())
        self.in_pass = not skip
        return not skip

    def advance(self, this_pass: int, count: int, last: bool) -> None:
        if this_pass == self.current_pass and self.in_pass:
            self.consumed += count
            if last:
                self.end_pass(this_pass)
                self._at_end = True

    def end_pass(self, this_pass: int) -> None:
        if this_pass == self.current_pass:
            self.epoch, self.consumed = self.next_start()
            self.in_pass = self._at_end = False

    def state(self, seed: int, identity: dict[str, Any]) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "epoch": self.epoch,
            "consumed": self.consumed,
            "after_last_batch": self._at_end,
            "seed": seed,
            "identity": identity,
        }

    def restore(self, state: Mapping[str, Any], identity: dict[str, Any]) -> None:
        numbers = ("version", "epoch", "consumed", "seed")
        if not (
            isinstance(state, Mapping)
            and all(isinstance(state.get(name), int) for name in numbers)
            and min(state["epoch"], state["consumed"]) >= 0
        ):
            raise ValueError(f"{state!r:.200} is not the state_dict() of a traind loader")
        if state["version"] > _STATE_VERSION:
            raise ValueError(
                f"the loader's state has version {state['version']}, and this traind reads up to "
                f"{_STATE_VERSION}; upgrade traind"
            )
        if state["consumed"] > 0 and state.get("identity") != identity:
            raise ValueError(
                f"cannot resume inside epoch {state['epoch']}: the position was saved for "
                f"{state.get('identity')}, but this loader has {identity}; build it as it was, "
                f"or call set_epoch({state['epoch']}) instead to start that epoch again"
            )
        self._move_to(state["epoch"], state["consumed"])
        self._restored = True
        self._at_end = bool(state.get("after_last_batch"))
