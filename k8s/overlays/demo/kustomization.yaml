# The reference server, a fleet that finds its knee, Prometheus and Grafana, in a namespace of their own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loadgen-demo
resources:
  - ../../namespace
  - ../../base
  - ../../../grafana
  - server.yaml
  - prometheus.yaml
  - grafana.yaml
  - network.yaml
configMapGenerator:
  - name: loadgen-plan
    behavior: replace
    files: [plan.yaml]
  - name: prometheus-config
    files: [prometheus.yml]
patches:
  - path: workers.yaml
images:
  - {name: mcp-loadgen, newTag: 0.2.0}
