target:
  url: https://mcp.example.com/mcp
load:
  knee: rate
  max: 1000
