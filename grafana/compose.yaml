# docker compose -f grafana/compose.yaml up --build, then open http://127.0.0.1:3000
name: mcp-loadgen
services:
  # With no target it finds the knee of the reference server, and exits. `docker compose start loadgen` runs it again.
  loadgen:
    build:
      context: ..
      dockerfile: k8s/Dockerfile
    command: [-f, /opt/loadgen/locustfiles/mcp.py, --headless, --processes, "2", --mcp-metrics, "0.0.0.0:9646"]
    depends_on:
      prometheus: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.17.0
    command: [--config.file=/etc/prometheus/config/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes: ["./prometheus:/etc/prometheus/config:ro"]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, promtool, query, instant, "http://127.0.0.1:9090", up]
      interval: 2s
      retries: 30

  grafana:
    image: grafana/grafana:13.3.0
    environment:
      # Anyone on this machine may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/live-run.json
    volumes:
      - ./provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards:/var/lib/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
