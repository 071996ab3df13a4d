apiVersion: batch/v1
kind: Job
metadata:
  name: loadgen-master
  labels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: master}
spec:
  # The exit code is the verdict. A retry would load the server again unasked.
  backoffLimit: 0
  template:
    metadata:
      labels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: master}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9646"
        prometheus.io/path: /metrics
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      restartPolicy: Never
      # After SIGTERM it waits up to 25 s for the workers' last figures, then writes the results.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: master
          image: mcp-loadgen
          args:
            - --locustfile=/opt/loadgen/locustfiles/mcp.py
            - --master
            - --master-bind-host=*
            - --master-bind-port=5557
            - --headless
            - --expect-workers=$(WORKERS)
            # As long as a worker waits for its master.
            - --expect-workers-max-wait=300
            - --mcp-plan=/etc/loadgen/plan.yaml
            - --mcp-out=/results/$(POD_NAME)
            - --mcp-metrics=0.0.0.0:9646
          env:
            # The container waits until the Job loadgen-key has made this Secret.
            - name: LOADGEN_FLEET_KEY
              valueFrom:
                secretKeyRef: {name: loadgen-fleet-key, key: key}
            - name: WORKERS
              valueFrom:
                configMapKeyRef: {name: loadgen-fleet, key: workers}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: workers, containerPort: 5557}
            - {name: metrics, containerPort: 9646}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: plan, mountPath: /etc/loadgen, readOnly: true}
            - {name: results, mountPath: /results}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: plan
          configMap: {name: loadgen-plan}
        - name: results
          persistentVolumeClaim: {claimName: loadgen-results}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: loadgen-master
  labels: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: master}
spec:
  selector: {app.kubernetes.io/name: mcp-loadgen, app.kubernetes.io/component: master}
  # A master that is terminating still needs its workers' last figures.
  publishNotReadyAddresses: true
  ports:
    - {name: workers, port: 5557, targetPort: workers}
    - {name: metrics, port: 9646, targetPort: metrics}
