"""Print, as JSON, what torch and the package see in this worker."""

import json
import os
import resource
import signal
import sys

import torch

from traind import get_context
from traind.torch import get_device, get_devices

limits = resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK
seen = {
    "rank": get_context().get_world_rank(),
    "device": str(get_device()),
    "devices": [str(device) for device in get_devices()],
    "device_count": torch.cuda.device_count(),
    "threads": torch.get_num_threads(),
    "prefix": sys.prefix,
    "limits": [resource.getrlimit(limit) for limit in limits],
    "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    "env": dict(os.environ),
}
print(json.dumps(seen), flush=True)
os._exit(0)  # unloading torch is slow
