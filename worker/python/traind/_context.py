"""What a worker can ask about itself and its job."""

import os
import sys
from pathlib import Path

from ._worker import resolve


class TrainContext:
    """A worker's place in its job. With no launcher, it is rank 0 of 1."""

    def __init__(self) -> None:
        self._placement = resolve()

    def get_world_size(self) -> int:
        return self._placement.world_size

    def get_world_rank(self) -> int:
        return self._placement.rank

    def get_local_rank(self) -> int:
        return self._placement.local_rank

    def get_local_world_size(self) -> int:
        return self._placement.local_world_size

    def get_node_rank(self) -> int:
        return self._placement.node_rank

    def get_num_nodes(self) -> int:
        return self._placement.num_nodes

    def get_experiment_name(self) -> str:
        """The job's name; outside a pool, the script's."""
        return os.environ.get("TRAIND_JOB_NAME") or Path(sys.argv[0]).stem

    def get_job_id(self) -> int | None:
        """None outside a pool."""
        job_id = os.environ.get("TRAIND_JOB_ID")
        return int(job_id) if job_id else None

    def get_attempt(self) -> int:
        """Counted from 1."""
        return int(os.environ.get("TRAIND_ATTEMPT") or 1)

    def get_run_dir(self) -> str | None:
        """A directory that lasts across the job's attempts; None outside a pool."""
        return os.environ.get("TRAIND_RUN_DIR") or None


def get_context() -> TrainContext:
    """This worker's ranks and job."""
    return TrainContext()
