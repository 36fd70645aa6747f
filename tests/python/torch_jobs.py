"""What the tests that run torch in a pool share."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "pytorch"
SCRIPTS = Path(__file__).parent / "scripts"
# Starting torch and a framework in several workers takes long on a loaded machine.
SLOW = 600
# This Python and the package, for jobs; and no framework may look for the network.
VARIABLES = {
    "PYTHON_EXEC": sys.executable,
    "PYTHONPATH": str(ROOT / "worker" / "python"),
    "OMP_NUM_THREADS": "1",  # the same for jobs of any shape, which can then share a warm start
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# Jobs of one pool that preload the same modules share a single import of them on each node.
PRELOAD = ["torch", "torch._dynamo"]

_SUMMARY = re.compile(r"rank (\d+) \D+(\d+)\D*; its weights sum to (-?[\d.]+(?:e-?\d+)?)")


def one_model(output, each):
    """The weights' sum, once both ranks are seen to have done `each` and to end with one model.

    Two separate models would differ, or else each would have read all the data.
    """
    summaries = sorted(_SUMMARY.findall(output))
    assert [(int(rank), int(done)) for rank, done, _ in summaries] == [(0, each), (1, each)], output
    [weights] = {total for _, _, total in summaries}
    return weights
