# The load that load-test.yaml offers. Keep it well below the server's knee, where latency repeats.
workload:
  - tool: delayed_result
    args: {ms: 50}
load: {rate: 50, warmup: 1s}
slo: {p99: 2s, errors: 1%}
