"""A stdio server that the official client accepts, with tools that misbehave once preflight has tried them.

It leaves empty files in the folder that it is given, to say what it has seen.
"""

import json
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])
TOOLS = ("fine", "noisy", "unreadable", "silent", "crash")
RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "c", "version": "1"}},
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]},
    "tools/call": {"content": []},
}

for number, request in enumerate(map(json.loads, sys.stdin)):
    method, params = request["method"], request.get("params", {})
    result = RESULTS.get(method)
    if number == 100:
        (FOLDER / "busy").touch()
    if method == "notifications/cancelled":
        (FOLDER / f"cancelled-{params['requestId']}").touch()
    elif method == "tools/call":
        tried = FOLDER / f"tried-{params['name']}"
        match tried.exists() and params["name"]:
            case False:
                tried.touch()
            case "noisy":
                print("DEBUG: about to answer\n\n[1, 2]")
            case "unreadable":
                result = "done"
            case "silent":
                result = None
            case "crash":
                sys.exit("out of cheese")
    if result:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
