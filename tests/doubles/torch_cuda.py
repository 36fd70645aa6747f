"""A strict double of the part of torch.cuda that moves batches. It is not hardware.

It behaves like the worst legal GPU: the current device and stream are per thread, and a copy on
a side stream lands only when the default stream waits for an event recorded after it.
"""

import contextlib
import threading

import torch

POISON = -1


class OnGpu(torch.Tensor):
    is_cuda = True

    def record_stream(self, stream):
        self.used_on.append(stream)


class Stream:
    def __init__(self, device):
        self.device = device
        self.queued = []

    def record_event(self):
        return list(self.queued)

    def wait_event(self, event):
        for land in event:
            land()

    def wait_stream(self, other):
        self.wait_event(other.record_event())


class Cuda(threading.local):
    """Install it in a forked process only: it is never taken out."""

    current_device = 0
    side_stream = None

    def __init__(self, contexts, default_streams):
        self.contexts = contexts
        self.default_streams = default_streams

    @classmethod
    def install(cls, gpus):
        cuda = cls(set(), [Stream(torch.device("cuda", index)) for index in range(gpus)])
        torch.cuda.device_count = lambda: gpus
        torch.cuda.set_device = lambda device: setattr(cuda, "current_device", device.index)
        torch.cuda.current_stream = lambda device: cuda.default_streams[device.index]
        torch.cuda.Stream = Stream
        torch.cuda.stream = cuda.on_stream
        torch.Tensor.to = lambda tensor, device, non_blocking: cuda.copy(tensor, device)
        return cuda

    def use_current_device(self):
        """What pinning memory does."""
        self.contexts.add(self.current_device)

    @contextlib.contextmanager
    def on_stream(self, stream):
        self.use_current_device()
        self.side_stream = stream
        yield
        self.side_stream = None

    def copy(self, tensor, device):
        self.contexts.add(device.index)
        result = torch.full_like(tensor, POISON).as_subclass(OnGpu)
        result.gpu, result.copied_on, result.used_on = device, self.side_stream, []
        if self.side_stream is None:
            result.copy_(tensor)
        else:
            assert self.side_stream.device == device
            self.side_stream.queued.append(lambda: result.copy_(tensor))
        return result
