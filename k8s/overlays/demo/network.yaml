# None of these asks for a login, so only this namespace may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: demo
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [reference-server, prometheus, grafana]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
