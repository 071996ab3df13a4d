apiVersion: batch/v1
kind: Job
metadata:
  name: loadgen-worker
  labels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: worker}
spec:
  # Both are replaced by `workers` in kustomization.yaml.
  parallelism: 0
  completions: 0
  # A lost worker is not replaced, since a run takes no late joiner, and does not end the others.
  completionMode: Indexed
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: worker}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      restartPolicy: Never
      # After SIGTERM it has 20 s to close its sessions and stop its stdio servers.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: worker}
      containers:
        - name: worker
          image: mcp-loadgen
          args:
            - --locustfile=/opt/loadgen/locustfiles/mcp.py
            - --worker
            - --master-host=loadgen-master
            - --master-port=5557
          env:
            # The container waits until the Job loadgen-key has made this Secret.
            - name: LOADGEN_FLEET_KEY
              valueFrom:
                secretKeyRef: {name: loadgen-fleet-key, key: key}
          envFrom:
            # Optional, since a plan may need no secret. A variable that it lacks is named before any load.
            - secretRef: {name: loadgen-secrets, optional: true}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            # A worker can use one core. A limit of one would throttle it, and the pauses would count as latency.
            requests: {cpu: "1", memory: 256Mi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # For what a plan names and workers open: a CA file, and a stdio server's default folder.
            - {name: plan, mountPath: /etc/loadgen, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: plan
          configMap: {name: loadgen-plan}
        - name: scratch
          emptyDir: {}
