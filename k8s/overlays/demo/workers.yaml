apiVersion: batch/v1
kind: Job
metadata:
  name: loadgen-worker
spec:
  template:
    spec:
      # Everything starts at once here, and preflight does not wait for a server.
      initContainers:
        - name: await-server
          image: mcp-loadgen
          command:
            - bash
            - -c
            - for _ in {1..240}; do (exec 3<>"/dev/tcp/${0/://}") 2>/dev/null && exit; sleep 1; done; exit 1
            - reference-server:8000
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 500m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          resources:
            # Enough for this load, and small enough for a laptop's cluster.
            requests: {cpu: 100m}
