apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loadgen
resources: [key.yaml, master.yaml, workers.yaml, network.yaml]
components: [../size]
configMapGenerator:
  - name: loadgen-fleet
    literals: [workers=2]
  - name: loadgen-key-script
    files: [create_key.py]
  - name: loadgen-plan
    files: [plan.yaml]
images:
  - {name: mcp-loadgen, newTag: 0.2.0}
