"""The work of ranks.py under Ray Train: ray_job.py start|recover|report."""

import sys
from pathlib import Path

import ranks
import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, report
from ray.train.torch import TorchConfig, TorchTrainer

task, directory = sys.argv[1], Path.cwd()


def work():
    if task == "report":
        ranks.time_reports(directory, report)
    else:
        ranks.train(directory, recover=task == "recover")


ray.cloudpickle.register_pickle_by_value(ranks)
ray.init()
TorchTrainer(
    work,
    torch_config=TorchConfig(backend="gloo"),
    scaling_config=ScalingConfig(num_workers=2),
    run_config=RunConfig(failure_config=FailureConfig(max_failures=1)),
).fit()
