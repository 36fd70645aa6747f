"""This worker's devices, as torch names them."""

import os

import torch

from .._library import TraindError
from .._worker import Placement, resolve


def torch_devices(placement: Placement, visible_gpus: int) -> list[torch.device]:
    """Name a placement's devices, given how many GPUs torch can use."""
    if not placement.cuda:
        return [torch.device("cpu")] * len(placement.devices)
    if max(placement.devices) >= visible_gpus:
        if torch.version.cuda is None:
            advice = f"torch {torch.__version__} has no CUDA; install a CUDA build"
        else:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            advice = f"CUDA_VISIBLE_DEVICES is {visible!r}; run trainctl check on this node"
        raise TraindError(
            f"this worker was given cuda:{max(placement.devices)}, "
            f"but torch can use {visible_gpus} GPUs: {advice}"
        )
    return [torch.device("cuda", index) for index in placement.devices]


def get_devices() -> list[torch.device]:
    """The primary, then its peers. With no GPU it is `[cpu]`; each simulated GPU is `cpu` too."""
    # Unlike is_available(), device_count() leaves CUDA uninitialised, so a fork is still safe.
    visible_gpus = torch.cuda.device_count()
    return torch_devices(resolve(use_gpus=visible_gpus > 0), visible_gpus)


def get_device() -> torch.device:
    """The primary: where parameters and batches go."""
    return get_devices()[0]


def make_current(device: torch.device) -> None:
    """Every new thread starts on cuda:0, and would open a context on another rank's GPU."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
