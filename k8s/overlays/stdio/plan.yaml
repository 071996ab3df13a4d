target:
  command: [/opt/server-venv/bin/python, /opt/server/server.py]
  pool: 2
workload:
  - tool: look_up
    args: {key: capacity}
load:
  knee: rate
