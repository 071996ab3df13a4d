# For a cluster that has the Prometheus operator and a Grafana with a dashboard sidecar, as kube-prometheus-stack does.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loadgen
resources: [../../base, ../../../grafana, monitor.yaml]
patches:
  - target: {kind: ConfigMap, name: grafana-dashboards}
    patch: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: grafana-dashboards
        labels: {grafana_dashboard: "1"}
  - target: {kind: ConfigMap, name: grafana-datasources|grafana-dashboard-providers|prometheus-rules}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: unused}
  # A Prometheus that heeds annotations as well would scrape twice, and double every sum.
  - target: {kind: Job, name: loadgen-master}
    patch: |
      - {op: replace, path: /spec/template/metadata/annotations/prometheus.io~1scrape, value: "false"}
