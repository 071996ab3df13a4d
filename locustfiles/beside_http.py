"""MCP load while ordinary HTTP users call the same host. -u is split between the classes by their weights.

loadgen serve --port 8000 &
locust -f locustfiles/beside_http.py --headless -H http://127.0.0.1:8000/mcp -u 6 -t 5s --csv both
"""

from urllib.parse import urljoin

from locust import HttpUser, constant, task

from loadgen import McpUser


class Agent(McpUser):
    weight = 2

    @task
    def wait_for_a_result(self) -> None:
        self.mcp.call_tool("delayed_result", {"ms": 20})


class Monitor(HttpUser):
    wait_time = constant(0.2)

    @task
    def scrape(self) -> None:
        self.client.get(urljoin(self.host or "", "/metrics"))
