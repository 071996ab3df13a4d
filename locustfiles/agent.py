"""An agent written in Python. With no target it runs against the reference server.

locust -f locustfiles/agent.py --headless --mcp-rate 20 -t 5s
"""

import random

from locust import task

from loadgen import McpUser


class Agent(McpUser):
    @task(3)
    def look_up(self) -> None:
        size = random.randint(1, 2000)
        self.mcp.call_tool(
            "echo_bytes", {"size": size}, expect=lambda result: len(result["content"][0]["text"]) == size
        )

    @task
    def research(self) -> None:
        self.mcp.read_resource("reference://about")
        self.mcp.think(0.05)
        self.mcp.call_tools([("delayed_result", {"ms": 10}), ("cpu_work", {"iterations": 100})])
