"""Streamable HTTP and legacy SSE."""
