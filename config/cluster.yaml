# A cluster file. Every key has a default; docs/configuration.md lists them.
name: lab
# listen: 0.0.0.0:7400 # for other machines
# storage: /shared/runs # where run directories go
node_timeout: 30s
output_limit: 1G # for each worker
scaling: # defaults for jobs
  placement_strategy: PACK
nodes: # without this, a personal pool is this machine
  - name: n[1-2]
    simulate:
      gpus: 4
      model: V100
      cpus: 40
      memory: 512G
