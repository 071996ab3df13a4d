global:
  scrape_interval: 1s
  evaluation_interval: 5s
rule_files: [/etc/prometheus/rules/alerts.yaml]
scrape_configs:
  - job_name: mcp-loadgen
    static_configs:
      - targets: ["loadgen-master:9646"]
