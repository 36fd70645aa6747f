"""Devices, loaders and models for PyTorch workers."""

from ._array_loader import ArrayLoader
from ._devices import get_device, get_devices
from ._loader import PreparedLoader, prepare_data_loader
from ._model import prepare_model

__all__ = [
    "ArrayLoader",
    "PreparedLoader",
    "get_device",
    "get_devices",
    "prepare_data_loader",
    "prepare_model",
]
