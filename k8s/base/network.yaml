apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: loadgen-master
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: master}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: worker}
      ports: [{port: 5557}]
    - from:
        - namespaceSelector: {}
      ports: [{port: 9646}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: loadgen-worker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: worker}
  policyTypes: [Ingress]
