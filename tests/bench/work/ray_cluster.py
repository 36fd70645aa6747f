"""Hold a Ray cluster until standard input ends. Prints its address.

Even with usage statistics off, Ray's API server asks cloud metadata addresses where it runs, and
sends a report that the statistics are off. Ray Train does not need that server, so it is not
started. Only a node with TPUs asks for metadata otherwise, so this one declares none.
"""

import sys

import ray
from ray._private.node import Node

assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda self, **_: None

cluster = ray.init(num_cpus=4, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)
print(cluster.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
