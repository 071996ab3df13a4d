from locust import task

from loadgen import McpUser


class Echo(McpUser):
    @task
    def call(self) -> None:
        self.mcp.call_tool("echo", {"size": 16})
