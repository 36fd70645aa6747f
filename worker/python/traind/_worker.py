"""The binding of traind/worker.h: ranks and devices."""

import ctypes
import functools
import os
from ctypes import POINTER, c_int, c_int32, c_int64, c_size_t, c_void_p
from dataclasses import dataclass

from ._library import Function, Sized

_DL_CUDA = 2
_MAX_DEVICES = 64
_USE_AUTO, _USE_HOST = 0, 1


class Options(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("timeout_ms", c_int64),
        ("use", c_int32),
        ("keep_cpus", c_int32),
    )


class NativePlacement(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("rank", c_int32),
        ("world_size", c_int32),
        ("local_rank", c_int32),
        ("local_world_size", c_int32),
        ("node_rank", c_int32),
        ("num_nodes", c_int32),
        ("simulated", c_int32),
        ("device_type", c_int32),
        ("device_count", c_int32),
        ("reserved", c_int32),
        ("devices", c_int32 * _MAX_DEVICES),
    )


_resolve = Function("traind_resolve", c_int, POINTER(Options), POINTER(NativePlacement))
_open = Function("traind_open", c_int, POINTER(Options), POINTER(c_void_p))


@dataclass(frozen=True)
class Placement:
    """Where this worker runs. `devices` are CUDA's numbers if `cuda`, else host devices."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    node_rank: int
    num_nodes: int
    cuda: bool
    devices: tuple[int, ...]


def resolve(use_gpus: bool = False) -> Placement:
    """Read the environment. `use_gpus` counts only outside a pool: a pool's choice stands."""
    return _resolve_once(use_gpus, tuple(os.environ.items()))


@functools.lru_cache(maxsize=2)
def _resolve_once(use_gpus: bool, _environment: object) -> Placement:
    """Counting GPUs asks the driver, which is too slow for a get_device() in each step."""
    found = NativePlacement()
    _resolve(Options(use=_USE_AUTO if use_gpus else _USE_HOST), found)
    return Placement(
        rank=found.rank,
        world_size=found.world_size,
        local_rank=found.local_rank,
        local_world_size=found.local_world_size,
        node_rank=found.node_rank,
        num_nodes=found.num_nodes,
        cuda=found.device_type == _DL_CUDA,
        devices=tuple(found.devices[: found.device_count]),
    )


def open_worker() -> c_void_p:
    """A `traind_worker`. It is never closed, since tensors that it backs may outlive any owner."""
    worker = c_void_p()
    _open(Options(keep_cpus=1), ctypes.byref(worker))
    return worker
