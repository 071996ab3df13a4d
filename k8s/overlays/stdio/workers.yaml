apiVersion: batch/v1
kind: Job
metadata:
  name: loadgen-worker
spec:
  template:
    spec:
      containers:
        - name: worker
          image: mcp-loadgen-stdio
          env:
            # Servers inherit it, and many write there. The root file system is read-only.
            - {name: HOME, value: /tmp}
          resources:
            # The servers share this container: a core for the worker, and one for each of the plan's pool.
            requests: {cpu: "3", memory: 1Gi}
            limits: {cpu: "4", memory: 2Gi}
