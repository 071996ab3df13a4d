# A weighted mix with data, a check and objectives. With no target, it runs against the reference server.
workload:
  - tool: echo_bytes
    args: {size: "{{ requests.size }}"}
    weight: 8
    slo: {p95: 1s}
  - prompt: greet
    args: {name: "{{ requests.name }}"}
    expect: {contains: "{{ requests.name }}"}
  - resource: reference://about
data:
  requests: requests.csv
load: {rate: 100, duration: 10s}
slo: {p99: 2s, errors: 1%}
