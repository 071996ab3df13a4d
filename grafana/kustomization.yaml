# These files as ConfigMaps, for the overlays in k8s/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: grafana-dashboards
    files: [dashboards/live-run.json, dashboards/fleet-health.json]
  - name: grafana-datasources
    files: [provisioning/datasources/prometheus.yaml]
  - name: grafana-dashboard-providers
    files: [provisioning/dashboards/mcp-loadgen.yaml]
  - name: prometheus-rules
    files: [prometheus/alerts.yaml]
