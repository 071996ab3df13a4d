protocol: "2025-11-25"
payload_bytes: [0, 1024, 65536]
concurrency: [1, 8, 32]
calls_per_case: 1000
warmup_calls: 100
deadline_ms: 10000
http:
  tls: true
  connection_reuse: true
  session_mode: stateless
stdio:
  process_reuse: true
