global:
  # A search's steps last a few seconds each.
  scrape_interval: 1s
  evaluation_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: mcp-loadgen
    static_configs:
      - targets: ["loadgen:9646"]
