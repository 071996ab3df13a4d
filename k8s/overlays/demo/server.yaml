apiVersion: v1
kind: Service
metadata:
  name: reference-server
spec:
  selector: {app.kubernetes.io/name: reference-server}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reference-server
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: reference-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: reference-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reference-server
          image: mcp-loadgen
          ports:
            - {name: http, containerPort: 8000}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [loadgen, serve]
          args: [--slots=8, --host=0.0.0.0, --port=8000, --allow-host=reference-server]
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {cpu: "2", memory: 512Mi}
