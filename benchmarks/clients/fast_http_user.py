"""MCP written by hand on Locust's own fastest client."""

import json
from typing import Any

from locust import FastHttpUser, task


class ByHand(FastHttpUser):
    def on_start(self) -> None:
        self.headers = {"Accept": "application/json, text/event-stream"}
        self.last_id = 0
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "locust", "version": "1"}}
        session = self.send("initialize", hello).headers["Mcp-Session-Id"]
        self.headers |= {"Mcp-Session-Id": session, "MCP-Protocol-Version": "2025-11-25"}

    def send(self, method: str, params: dict[str, Any]) -> Any:
        self.last_id += 1
        message = {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}
        return self.client.post("", json=message, headers=self.headers)

    @task
    def call(self) -> None:
        body = self.send("tools/call", {"name": "echo", "arguments": {"size": 16}}).content
        answer = json.loads(body[body.index(b"{") :])
        assert answer["id"] == self.last_id
        assert not answer["result"].get("isError")
