# Agents that think between tasks, and start a new session after every 20 calls.
workload:
  - flow: research
    steps:
      - tool: echo_bytes
        args: {size: 8}
        save: {found: "content[0].text"}
      - think: 20ms..80ms
      - parallel:
          - prompt: greet
            args: {name: "{{ found }}"}
            expect: {contains: "{{ found }}"}
          - tool: delayed_result
            args: {ms: 20}
load:
  agents: 20
  think: {distribution: exponential, mean: 1s}
  session_life: 20
  duration: 10s
