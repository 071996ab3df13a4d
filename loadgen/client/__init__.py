"""An MCP session, written once over any transport."""
