# The windows hold two samples at any scrape interval up to 30 s.
groups:
  - name: mcp-loadgen
    rules:
      - alert: McpLoadgenWorkerLost
        expr: mcp_loadgen_worker_up == 0
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} was lost, so the step under way is not scored."

      - alert: McpLoadgenWorkerOverworked
        expr: rate(mcp_loadgen_worker_cpu_seconds_total[1m]) / mcp_loadgen_worker_cpu_limit_cores > 0.9
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} is out of CPU, so latency includes its own delay. Add workers."

      - alert: McpLoadgenSendsLate
        expr: >-
          sum without (le) (rate(mcp_loadgen_worker_send_lag_seconds_bucket{le="0.02"}[1m]))
          / rate(mcp_loadgen_worker_send_lag_seconds_count[1m]) < 0.75
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} sends over a quarter of its calls more than 20 ms late."

      # A search overloads the server on purpose, but only for seconds at a time.
      - alert: McpLoadgenCallsFailing
        expr: >-
          sum by (job, instance) (rate(mcp_loadgen_calls_total{outcome=~"failed|timed_out|dropped"}[1m]))
          / sum by (job, instance) (rate(mcp_loadgen_calls_total{outcome!="cancelled"}[1m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail, time out or are dropped."

      # A master that ends in good order is scraped once more, with running at 0.
      - alert: McpLoadgenMasterVanished
        expr: last_over_time(mcp_loadgen_running[10m]) == 1 unless mcp_loadgen_running
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The master stopped answering in the middle of a run."
