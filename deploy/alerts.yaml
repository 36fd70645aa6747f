# Sample alert rules for Prometheus. They expect the head to be scraped as the job "traind".
groups:
  - name: traind
    rules:
      - alert: TraindHeadDown
        expr: up{job="traind"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The head does not answer. Jobs run on, but none starts.

      - alert: TraindHeadInTrouble
        expr: traind_head_trouble == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The head cannot write to its disk. `trainctl status` says why.

      - alert: TraindNodeDown
        expr: traind_node_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is down.

      - alert: TraindGpuFaulty
        expr: traind_node_gpus_faulty > 0
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} has a broken or missing GPU.

      - alert: TraindGpuHot
        expr: traind_gpu_temperature_celsius > 85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is at {{ $value }} °C.

      - alert: TraindGpusIdleWhileJobsWait
        expr: traind_queue_gpus_idle > 0 and on (instance) traind_queue_gpus_wanted > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Jobs in queue {{ $labels.queue }} hold GPUs that they do not use.

      - alert: TraindLongWait
        expr: traind_queue_longest_wait_seconds > 24 * 3600
        labels: {severity: info}
        annotations:
          summary: A job has waited in queue {{ $labels.queue }} for over a day.

      - alert: TraindJobsFailing
        expr: increase(traind_events_total{kind="failed"}[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: More than ten jobs failed in 15 minutes.
