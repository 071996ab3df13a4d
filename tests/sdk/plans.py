"""Short plans that go through the official client."""

from tests.support.runs import run_plan
from tests.transport.plans import plan_for


def sdk_plan(target, tools=("fine",), **load):
    return plan_for(target | {"client": "sdk"}, tools, **load)


def run_sdk(cwd, server, *more, target=None, entry=None, env=None, **load):
    """Load every tool of a scripted HTTP server."""
    tools = [{"tool": name} | (entry or {}) for name in server.tools]
    return run_plan(cwd, sdk_plan({"url": server.url} | (target or {}), tools, **load), *more, env=env)


def by_sdk(server):
    """The requests that the official client made. Preflight finds the way with ours, which asks for no such thing."""
    return [seen for seen in server.seen if seen.headers["Connection"] == "keep-alive"]
