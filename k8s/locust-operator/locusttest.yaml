apiVersion: locust.io/v1
kind: LocustTest
metadata:
  name: mcp
spec:
  image: mcp-loadgen:0.2.0
  workers: 2
  env:
    # ./apply puts a random key here. This text is too short to be taken for one.
    - {name: LOADGEN_FLEET_KEY, value: set-by-apply}
  # The operator mounts this ConfigMap at /home/locust, read-only.
  locustfile:
    configMap: {name: mcp-plan}
  # Master and workers get the same arguments. The operator polls the web UI, which stays up after the run.
  args: >-
    --locustfile=/opt/loadgen/locustfiles/mcp.py
    --mcp-plan=/home/locust/plan.yaml
    --mcp-out=/tmp/results
    --mcp-metrics=0.0.0.0:9646
    --expect-workers=2
    --autostart
    --web-host=0.0.0.0
