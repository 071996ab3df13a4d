apiVersion: 1
providers:
  - name: mcp-loadgen
    type: file
    options:
      path: /var/lib/grafana/dashboards
