# Each worker starts its own stdio servers, which the Dockerfile here adds to the workers' image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loadgen
resources: [../../base]
configMapGenerator:
  - name: loadgen-plan
    behavior: replace
    files: [plan.yaml]
patches:
  - path: workers.yaml
images:
  - {name: mcp-loadgen-stdio, newTag: 0.2.0}
