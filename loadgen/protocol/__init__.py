"""MCP messages and framing, with no sockets."""
