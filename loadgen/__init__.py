"""A load tester for MCP servers.

Importing this package loads nothing heavy and patches nothing. Asking it for one of the names below imports Locust.
"""

import sys

lazy from loadgen.locust_plugin.api import Failure, Mcp, McpUser, PlanUser

__all__ = ["Failure", "Mcp", "McpUser", "PlanUser"]
__version__ = "0.2.0"

if sys.platform == "win32":
    # Every command and every locustfile passes here before it imports a module that Windows lacks.
    print("loadgen: mcp-loadgen runs on Linux and macOS. On Windows, use WSL or a container.", file=sys.stderr)
    sys.exit(2)
