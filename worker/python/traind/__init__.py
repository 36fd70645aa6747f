"""Train on a traind pool from Python. Only `traind.torch` imports torch."""

import importlib
from types import ModuleType

from ._checkpoint import Checkpoint
from ._composite import set_epoch
from ._context import TrainContext, get_context
from ._library import TraindError
from ._report import get_checkpoint, report

__all__ = [
    "Checkpoint",
    "TrainContext",
    "TraindError",
    "get_checkpoint",
    "get_context",
    "report",
    "set_epoch",
]


def __getattr__(name: str) -> ModuleType:
    if name == "torch":  # so that `import traind` is enough for `traind.torch.get_device()`
        return importlib.import_module("traind.torch")
    raise AttributeError(f"module 'traind' has no attribute {name!r}")
