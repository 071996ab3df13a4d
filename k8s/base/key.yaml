# Makes the Secret loadgen-fleet-key, once for each namespace. Kustomize has no way to make a random value.
apiVersion: batch/v1
kind: Job
metadata:
  name: loadgen-key
  labels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: key}
spec:
  backoffLimit: 4
  template:
    metadata:
      labels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: key}
    spec:
      restartPolicy: OnFailure
      serviceAccountName: loadgen-key
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: key
          image: mcp-loadgen
          command: [python, /etc/loadgen-key/create_key.py]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: "1", memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: script, mountPath: /etc/loadgen-key, readOnly: true}
      volumes:
        - name: script
          configMap: {name: loadgen-key-script}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: loadgen-key
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: loadgen-key
rules:
  # It can neither read nor change a Secret.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: loadgen-key
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: loadgen-key}
subjects:
  - {kind: ServiceAccount, name: loadgen-key}
