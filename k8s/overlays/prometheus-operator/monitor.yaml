apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: loadgen-master
  # What your Prometheus selects monitors by. For kube-prometheus-stack, the name of its Helm release.
  labels: {release: kube-prometheus-stack}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: master}
  podMetricsEndpoints:
    # A search's steps last a few seconds each.
    - {port: metrics, interval: 1s, scrapeTimeout: 1s}
