"""Moving messages: stdio, Streamable HTTP and legacy SSE."""
