"""Load an MCP server as the options or the plan say. With neither, find the knee of the reference server.

locust -f locustfiles/mcp.py --headless -H https://mcp.example.com/mcp
"""

from loadgen import PlanUser

__all__ = ["PlanUser"]
