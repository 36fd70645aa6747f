"""Run a Python function as the workers of a job.

The caller pickles it into a private folder that the nodes share, beside a script that loads it.
A worker that raises leaves its exception there, and tells the pool before any cleanup can hang.
The caller reads the exception of the rank that the pool blames, and removes the folder.
"""

import contextlib
import io
import linecache
import marshal
import os
import pickle
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

from ._context import get_context
from ._library import TraindError
from ._report import report_exception
from ._result import Result, TrainingFailedError, result_of
from ._trainctl import Detached, run_job

_FUNCTION = "function.pickle"
_SCRIPT = """\
import sys

sys.path[:] = {path!a}
if __name__ == "__main__":
    from traind._function_job import work

    work(__file__)
"""


def run_function(function: Callable[[], Any], settings: Mapping[str, Any]) -> Result:
    """Raises TrainingFailedError unless the job succeeds."""
    payload = _pickled(function)
    folder = _new_folder(settings.get("storage") or os.getcwd())
    still_needed = False
    try:
        (folder / _FUNCTION).write_bytes(payload)
        script = folder / "worker.py"
        script.write_text(_SCRIPT.format(path=[os.path.abspath(entry) for entry in sys.path]))
        job = run_job([sys.executable, str(script)], settings)
        if job["state"] != "succeeded":
            raise _failure(job, folder)
        return result_of(job)
    except Detached:
        still_needed = True
        raise
    finally:
        if not still_needed:
            shutil.rmtree(folder, ignore_errors=True)


def _dumps(value: Any) -> bytes:
    import cloudpickle  # only here, since a worker's script needs none

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        # Its own way with code drops the file's name, and so the lines of a traceback.
        dispatch_table = cloudpickle.Pickler.dispatch_table.new_child(
            {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}
        )

    Pickler(pickled := io.BytesIO()).dump(value)
    return pickled.getvalue()


def _pickled(function: Callable[[], Any]) -> bytes:
    # A notebook's cells are in no file, so tracebacks need their text.
    cells = {
        name: entry
        for name, entry in linecache.cache.copy().items()
        if len(entry) > 1 and entry[1] is None
    }
    try:
        return pickle.dumps((sys.argv, cells)) + _dumps(function)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise TypeError(
            f"the training function cannot be sent to its workers: {error}; make that object "
            "inside the function, and keep it out of the config and the globals that it uses"
        ) from error


def _new_folder(parent: str) -> Path:
    try:
        os.makedirs(parent, exist_ok=True)
        return Path(os.path.abspath(tempfile.mkdtemp(prefix=".traind-function-", dir=parent)))
    except OSError as error:
        raise TraindError(
            f"cannot write the training function in '{parent}': {error.strerror}; "
            "set RunConfig's storage_path to a directory that all nodes share"
        ) from None


def _exception_file(folder: Path, attempt: int, rank: int | None) -> Path:
    return folder / f"exception-{attempt}-{rank}.pickle"


def _failure(job: Mapping[str, Any], folder: Path) -> TrainingFailedError:
    cause = job["cause"] or {}
    details, raised = cause.get("output") or "", None
    path = _exception_file(folder, job["attempts"], cause.get("rank"))
    # There is none after a signal, and not every exception that was pickled can be rebuilt.
    with contextlib.suppress(Exception), path.open("rb") as file:
        details = pickle.load(file)
        raised = pickle.load(file)
    error = TrainingFailedError(
        f"job {job['id']} {job['state']}: {job['reason']}\n{details}".strip()
    )
    error.result = result_of(job)
    error.result.error = error
    if raised is not None:
        error.worker_failures[cause["rank"]] = error.__cause__ = raised
    return error


def work(script: str) -> None:
    """A worker's main function."""
    folder, worker = Path(script).parent, os.getpid()
    try:
        with (folder / _FUNCTION).open("rb") as file:
            sys.argv[:], cells = pickle.load(file)
            linecache.cache.update(cells)
            function = pickle.load(file)
        function()
    except Exception as error:
        if os.getpid() != worker:
            raise
        traceback.print_exc()
        context = get_context()
        path = _exception_file(folder, context.get_attempt(), context.get_world_rank())
        with contextlib.suppress(Exception), path.open("wb") as saved:
            pickle.dump(traceback.format_exc(), saved)
            saved.write(_dumps(error))
        report_exception(error)
        sys.exit(1)
