# A job file. Only `command` is required; docs/configuration.md lists every key.
name: resnet
command: python train.py --lr 3e-4 # a string runs in bash; a list runs as it is
workdir: . # relative to this file
env:
  WANDB_MODE: offline
scaling:
  num_workers: 2
  resources_per_worker:
    GPU: 2 # a primary and one peer
    CPU: 4
    memory: 16G
  placement_strategy: PACK
failure:
  max_failures: 3 # restarts after the job's own failures
checkpoint:
  num_to_keep: 3
grace_period: 2m # time to checkpoint when asked to stop
time_limit: 12h # for each attempt
