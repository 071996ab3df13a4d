"""What a locustfile imports. Importing it also plugs us into Locust."""

from loadgen.locust_plugin.plugin import PLUGIN
from loadgen.locust_plugin.users.user import Mcp, McpUser, PlanUser
from loadgen.protocol.failure import Failure

__all__ = ["Failure", "Mcp", "McpUser", "PlanUser"]

PLUGIN.install()
