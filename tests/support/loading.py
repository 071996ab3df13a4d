"""Small things that tests of whole runs share."""

import gzip
import json
import socket

from tests.support.process import wait_for


def steady(url, tool="work", **load):
    return {"target": {"url": url}, "workload": [{"tool": tool, "args": {}}], "load": {"warmup": "0s"} | load}


def rows(ended):
    with gzip.open(ended.folder / "calls.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def free_port():
    """It is left in TIME_WAIT, so for a minute the kernel gives it only to a server that asks for it by number."""
    with socket.create_server(("127.0.0.1", 0)) as spare, socket.create_connection(spare.getsockname()):
        spare.accept()[0].close()
        return spare.getsockname()[1]


def await_load(server, calls=50):
    wait_for(lambda: server.calls() >= calls)
