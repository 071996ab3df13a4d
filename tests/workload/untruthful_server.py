"""A stdio server whose tools work for their first calls, and then fail without marking the result as an error."""

import json
import sys
from collections import Counter

GOOD_CALLS = 5
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
TOOLS = [{"name": "sheds"}, {"name": "mentions"}, {"name": "drifts", "outputSchema": COUNT}]

calls = Counter()


def call(name):
    calls[name] += 1
    is_good = calls[name] <= GOOD_CALLS
    said = {"sheds": "done" if is_good else "Error: too busy", "mentions": "Error handling in Go", "drifts": "1"}[name]
    structured = {"structuredContent": {"count": 1 if is_good else "1"}} if name == "drifts" else {}
    return {"content": [{"type": "text", "text": said}], **structured}


def answer(message):
    match message["method"]:
        case "initialize":
            server = {"name": "untruthful", "version": "1"}
            return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server}}
        case "tools/list":
            return {"result": {"tools": [tool | {"inputSchema": {"type": "object"}} for tool in TOOLS]}}
        case "tools/call":
            return {"result": call(message["params"]["name"])}
    return {"error": {"code": -32601, "message": "no such method"}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer(message)}), flush=True)
