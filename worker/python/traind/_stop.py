"""Stop at one step on every rank."""

from ctypes import c_int

from ._library import Function
from ._report import watch_this_worker

_should_stop = Function("traind_should_stop", c_int)


def should_stop() -> bool:
    """Whether the job has been asked to stop: checkpoint then, and return.

    Every rank calls it at the same points, such as after each step, and all get their first True
    from the same call. From the first call on, SIGTERM no longer ends the process; set a handler
    of your own before that call, not after.
    """
    watch_this_worker()
    return bool(_should_stop())
