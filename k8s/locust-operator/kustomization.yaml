# An example for Locust's own operator. Its Pods have no securityContext, so a restricted namespace refuses them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [locusttest.yaml]
configMapGenerator:
  - name: mcp-plan
    files: [plan.yaml]
    options: {disableNameSuffixHash: true}
