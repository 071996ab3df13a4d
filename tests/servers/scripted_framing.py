"""A stdio server that frames its messages as the argument says. Its tools write replies that are not quite JSON."""

import json
import sys

FRAMES = {
    "lines": b"%(body)b\n",
    "header-and-newline": b"Content-Length: %(size)d\r\n\r\n%(body)b\n",
    "content-length": b"Content-Length: %(size)d\r\n\r\n%(body)b",
    "no-newline": b"%(body)b",
    "prefixed": b"INFO %(body)b\n",
}
ODD_TEXT = {
    "half_a_pair": rb'"cut \ud83d"',
    "half_a_character": b'"cut \xf0\x9f"',
    "not_a_number": b'"", "_meta": {"mean": NaN}',
    "unescaped_quote": b'"a "word" in quotes"',
}


def reply_to(request):
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "framing", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "fine", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "TEXT"}]},
    }
    method = request["method"]
    outcome = {"result": results[method]} if method in results else {"error": {"code": -32601, "message": "No"}}
    body = json.dumps(outcome | {"jsonrpc": "2.0", "id": request["id"]}).encode()
    tool = request.get("params", {}).get("name")
    if tool == "logged":
        body = b"about to send %b\n%b" % (body[:-1], body)
    return body.replace(b'"TEXT"', ODD_TEXT.get(tool, b'"fine"'))


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            body = reply_to(request)
            unfinished = request.get("params", {}).get("name") == "unfinished"
            framed = FRAMES[sys.argv[1]] % {b"size": len(body), b"body": body}
            sys.stdout.buffer.write(b"x" * (3 << 20) if unfinished else framed)
            sys.stdout.buffer.flush()
