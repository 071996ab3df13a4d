apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loadgen
resources: [master.yaml, workers.yaml, network.yaml]
components: [../size]
configMapGenerator:
  - name: loadgen-fleet
    literals: [workers=2]
  - name: loadgen-plan
    files: [plan.yaml]
images:
  - {name: mcp-loadgen, newTag: 0.1.0}
