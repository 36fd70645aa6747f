# The demo's job. After `make demo` has built it:
#   build/bin/trainctl run examples/demo/job.yaml             two workers on the CPU
#   build/bin/trainctl run -n 4 -g 1 examples/demo/job.yaml   four workers with a GPU each
name: demo
command: '"${TRAIND_BUILD:-build}/examples/demo" $DEMO_OPTIONS'
workdir: ../..
scaling:
  num_workers: 2
  resources_per_worker: {GPU: 0}
checkpoint:
  num_to_keep: 2
