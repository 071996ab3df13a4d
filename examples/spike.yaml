# A spike above the demo server's capacity of 200 calls/s, and the time that it takes to recover.
workload:
  - tool: delayed_result
    args: {ms: 40}
load:
  warmup: 0s
  stages:
    - {name: calm, rate: 50, duration: 3s}
    - {name: spike, rate: 350, duration: 1s}
    - {name: after, rate: 50, duration: 4s}
