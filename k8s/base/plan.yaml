target:
  url: https://mcp.example.com/mcp
  # Each worker reads MCP_TOKEN from the Secret loadgen-secrets.
  headers: {Authorization: "Bearer ${MCP_TOKEN}"}
load:
  knee: rate
  max: 1000
