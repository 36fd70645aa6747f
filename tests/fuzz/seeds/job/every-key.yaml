x-base: &base {num_workers: [2, 8], workers_per_node: 2}
name: "run"
command: |
  python train.py
workdir: ~/code
storage: ../runs
env: {A: 1, B: '$HOME'}
scaling:
  <<: *base
  use_gpu: true
  resources_per_worker: {GPU: 0.25, CPU: 8, memory: 32G}
  accelerator_type: H100
  placement_strategy: SPREAD
failure: {max_failures: 3, hang_timeout: 10m, requeue: yes}
checkpoint: {num_to_keep: 3, deadline: 1h}
gpu_ids: index
grace_period: 2m
time_limit: 12:00:00
on_time_limit: requeue
output: logs/%j-%r.out
queue: default
priority: -1
preemptible: false
after: [12]
sweep: {LR: [1e-3, 3e-4], SEED: 1..3}
max_parallel: 2
node_labels: [fast]
