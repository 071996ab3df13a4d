# promtool test rules grafana/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 15s
tests:
  - name: only a lost worker is named
    interval: 15s
    input_series:
      - {series: 'mcp_loadgen_worker_up{worker="a"}', values: 1 1 1 1}
      - {series: 'mcp_loadgen_worker_up{worker="b"}', values: 1 1 0 0}
    alert_rule_test:
      - {eval_time: 15s, alertname: McpLoadgenWorkerLost}
      - eval_time: 30s
        alertname: McpLoadgenWorkerLost
        exp_alerts:
          - exp_labels: {worker: b, severity: warning}
            exp_annotations: {summary: "Worker b was lost, so the step under way is not scored."}

  - name: CPU counts against the worker's own quota
    interval: 15s
    input_series:
      - {series: 'mcp_loadgen_worker_cpu_seconds_total{worker="a"}', values: 0+7.2x8}
      - {series: 'mcp_loadgen_worker_cpu_seconds_total{worker="b"}', values: 0+7.2x8}
      - {series: 'mcp_loadgen_worker_cpu_limit_cores{worker="a"}', values: 1+0x8}
      - {series: 'mcp_loadgen_worker_cpu_limit_cores{worker="b"}', values: 0.5+0x8}
    alert_rule_test:
      - eval_time: 2m
        alertname: McpLoadgenWorkerOverworked
        exp_alerts:
          - exp_labels: {worker: b, severity: warning}
            exp_annotations: {summary: "Worker b is out of CPU, so latency includes its own delay. Add workers."}

  - name: a few late sends, or none sent, are no cause for alarm
    interval: 15s
    input_series:
      - {series: 'mcp_loadgen_worker_send_lag_seconds_bucket{worker="a",le="0.02"}', values: 0+80x8}
      - {series: 'mcp_loadgen_worker_send_lag_seconds_count{worker="a"}', values: 0+100x8}
      - {series: 'mcp_loadgen_worker_send_lag_seconds_bucket{worker="b",le="0.02"}', values: 0+70x8}
      - {series: 'mcp_loadgen_worker_send_lag_seconds_count{worker="b"}', values: 0+100x8}
      - {series: 'mcp_loadgen_worker_send_lag_seconds_bucket{worker="c",le="0.02"}', values: 0+0x8}
      - {series: 'mcp_loadgen_worker_send_lag_seconds_count{worker="c"}', values: 0+0x8}
    alert_rule_test:
      - eval_time: 2m
        alertname: McpLoadgenSendsLate
        exp_alerts:
          - exp_labels: {worker: b, severity: warning}
            exp_annotations: {summary: "Worker b sends over a quarter of its calls more than 20 ms late."}

  - name: errors must last, and cancelled calls are none
    interval: 15s
    input_series:
      - {series: 'mcp_loadgen_calls_total{instance="steady",outcome="ok"}', values: 0+95x30}
      - {series: 'mcp_loadgen_calls_total{instance="steady",outcome="dropped"}', values: 0+5x30}
      - {series: 'mcp_loadgen_calls_total{instance="steady",outcome="cancelled"}', values: 0+50x30}
      - {series: 'mcp_loadgen_calls_total{instance="search",outcome="ok"}', values: 0+100x30}
      - {series: 'mcp_loadgen_calls_total{instance="search",outcome="failed"}', values: 0 0 0 50+0x27}
    alert_rule_test:
      - {eval_time: 1m, alertname: McpLoadgenCallsFailing}
      - eval_time: 6m
        alertname: McpLoadgenCallsFailing
        exp_alerts:
          - exp_labels: {instance: steady, severity: warning}
            exp_annotations: {summary: "5% of calls fail, time out or are dropped."}

  - name: a master that has finished, or still runs, has not vanished
    interval: 15s
    input_series:
      - {series: 'mcp_loadgen_running{instance="finished"}', values: 1 1 0 stale}
      - {series: 'mcp_loadgen_running{instance="killed"}', values: 1 1 1 stale}
      - {series: 'mcp_loadgen_running{instance="running"}', values: 1+0x12}
    alert_rule_test:
      - eval_time: 2m
        alertname: McpLoadgenMasterVanished
        exp_alerts:
          - exp_labels: {instance: killed, severity: warning}
            exp_annotations: {summary: "The master stopped answering in the middle of a run."}
