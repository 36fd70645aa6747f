"""The binding of traind/data.h: the order of an epoch, and the native loader over arrays."""

import contextlib
import ctypes
import os
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from ._library import Function, Sized

MAX_DIMENSIONS = 8
TRAIN, TRAIN_DROP_LAST, EVALUATE = 0, 1, 2


class Field(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype_code", ctypes.c_uint8),
        ("dtype_bits", ctypes.c_uint8),
        ("dtype_lanes", ctypes.c_uint16),
        ("ndim", c_int32),
        ("shape", c_int64 * MAX_DIMENSIONS),
    )


class LoaderOptions(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("global_batch_size", c_int64),
        ("seed", c_uint64),
        ("shuffle", c_int32),
        ("mode", c_int32),
        ("destination", c_int32),
        ("threads", c_int32),
        ("prefetch", c_int32),
        ("rank", c_int32),
        ("world_size", c_int32),
        ("reserved", c_int32),
    )


class _Position(ctypes.Structure):
    _fields_ = (("epoch", c_int64), ("consumed", c_int64), ("order", c_uint64))


class BatchInfo(ctypes.Structure):
    _fields_ = (("rows", c_int64), ("count", c_int64), ("global_count", c_int64))


_Out = POINTER(c_void_p)
_order = Function("traind_order", c_int, c_int64, c_uint64, c_int64, c_int64, c_int64, c_void_p)
_source_array = Function("traind_source_array", c_int, POINTER(Field), c_void_p, c_int64, _Out)
_source_zip = Function("traind_source_zip", c_int, c_void_p, c_int, _Out)
_source_close = Function("traind_source_close", None, c_void_p)
_open = Function("traind_loader_open", c_int, c_void_p, c_void_p, POINTER(LoaderOptions), _Out)
_close = Function("traind_loader_close", None, c_void_p)
_next = Function("traind_loader_next_dlpack", c_int, c_void_p, c_void_p, c_int, c_void_p, c_size_t)
_restore = Function("traind_loader_restore", c_int, c_void_p, POINTER(_Position))
_set_stream = Function("traind_loader_set_stream", c_int, c_void_p, c_int, c_void_p)
_steps = Function("traind_loader_steps", c_int64, c_void_p)


def shuffled_slice(length: int, seed: int, epoch: int, first: int, count: int) -> list[int]:
    """`count` positions of an epoch's order of `length` samples, from `first` on."""
    indices = (c_int64 * count)()
    _order(length, seed, epoch, first, count, indices)
    return indices[:]


class Array(NamedTuple):
    """Rows in C order at `address`, which is valid while `owner` lives."""

    owner: Any
    address: int
    shape: tuple[int, ...]
    dlpack_code: int
    bits: int


class NativeLoader:
    """A `traind_loader` over equally long arrays. With no worker, batches are in host memory."""

    def __init__(
        self, worker: c_void_p | None, arrays: Sequence[Array], options: LoaderOptions
    ) -> None:
        self._handle = c_void_p()
        with contextlib.ExitStack() as sources:
            children = (c_void_p * len(arrays))()
            for index, array in enumerate(arrays):
                rows, *shape = array.shape
                name = f"array {index}".encode()
                field = Field(name, array.dlpack_code, array.bits, 1, len(shape), tuple(shape))
                _source_array(field, array.address, rows, child := c_void_p())
                sources.callback(_source_close, child)
                children[index] = child
            _source_zip(children, len(arrays), zipped := c_void_p())
            sources.callback(_source_close, zipped)
            _open(worker, zipped, options, self._handle)
        self.pid = os.getpid()
        weakref.finalize(self, _close_loader, self._handle, self.pid, arrays)
        self.info = BatchInfo()
        self._tensors: Any = (c_void_p * len(arrays))()
        info = ctypes.addressof(self.info), ctypes.sizeof(self.info)
        self._next_arguments = (self._handle, self._tensors, len(arrays), *info)

    def steps(self) -> int:
        return int(_steps(self._handle))

    def seek(self, epoch: int, consumed: int) -> None:
        _restore(self._handle, _Position(epoch, consumed, 0))

    def set_stream(self, stream: int) -> None:
        _set_stream(self._handle, 0, stream)

    def next(self) -> list[int]:
        """A DLManagedTensor's address for each array, which the caller owns; none at the end."""
        return self._tensors[:] if _next(*self._next_arguments) else []


def _close_loader(handle: c_void_p, pid: int, _kept_alive: Sequence[Array]) -> None:
    if os.getpid() == pid:  # a forked child has none of the threads that closing waits for
        _close(handle)
