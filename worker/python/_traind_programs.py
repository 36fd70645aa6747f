"""The wheel's commands: each replaces Python with the program of its name inside the package.

This is outside the package so that a command does not pay for importing it.
"""

import os
import signal
import sys


def _become(name: str) -> None:
    program = os.path.join(os.path.dirname(__file__), "traind", "_native", "bin", name)
    # Undo what Python's start changed: it may set LC_CTYPE, which jobs would inherit.
    with open("/proc/self/environ", "rb") as given:
        entries = [entry.partition(b"=") for entry in given.read().split(b"\0")]
    environment = {variable: value for variable, _, value in entries if variable}
    environment[b"TRAIND_PYTHON"] = os.fsencode(sys.executable)
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [program, *sys.argv[1:]], environment)


def trainctl() -> None:
    _become("trainctl")


def traind() -> None:
    _become("traind")
