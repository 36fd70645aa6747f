"""Hold a HyperQueue server and worker: hyperqueue_jobs.py SLOTS COMMAND...

For each number on standard input it runs the command so many times, then prints a line.
"""

import sys

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(worker_config=WorkerConfig(cores=int(sys.argv[1]))) as cluster:
    client = cluster.client()
    for line in sys.stdin:
        job = Job()
        for _ in range(int(line)):
            job.program(sys.argv[2:], stdout=None, stderr=None)
        client.wait_for_jobs([client.submit(job)])
        print("done", flush=True)
