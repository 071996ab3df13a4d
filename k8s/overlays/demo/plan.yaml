# The server has 8 slots, so its capacity is 8 / 50 ms = 160 calls a second.
target:
  url: http://reference-server:8000/mcp
workload:
  - tool: delayed_result
    args: {ms: 50}
    expect: {contains: waited 50 ms}
load:
  knee: rate
  max: 1000
  # Short, for a demo. The default of a minute also shows quotas and slow declines.
  hold: 15s
