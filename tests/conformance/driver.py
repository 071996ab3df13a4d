"""The client that the conformance suite runs: our preflight, then the calls that a scenario wants to see."""

# First, since it patches for gevent.
from loadgen.worker.preflight import preflight

# isort: split
import json
import os
import sys
from contextlib import closing
from pathlib import Path
from random import Random

from loadgen.plan.loading import plan_from
from loadgen.protocol.request import Request
from loadgen.worker.caller import Caller
from loadgen.worker.context import WorkerContext
from loadgen.workload.generate.arguments import generate

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def target():
    answers = {"elicitation": {"confirmed": True}, "sampling": "Yes.", "roots": ["file:///project"]}
    settings = {"url": sys.argv[-1], "proxy": False, "answers": answers}
    if revision := os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION"):
        settings["protocol"] = revision
    if "client_id" in CONTEXT:
        names = {"private_key_pem": "private_key", "signing_algorithm": "algorithm"}
        wanted = ("client_id", "client_secret", *names)
        settings["oauth"] = {names.get(key, key): value for key, value in CONTEXT.items() if key in wanted}
    return settings


def tool_calls(catalog):
    if "toolCalls" in CONTEXT:
        return CONTEXT["toolCalls"]
    if SCENARIO == "json-schema-2020-12-preservation":
        subject, echo = catalog.tools
        return [{"name": echo["name"], "arguments": {"schema": subject["inputSchema"]}}]
    calls = [
        {"name": tool["name"], "arguments": generate(tool["inputSchema"], Random(0), 1)[0]} for tool in catalog.tools
    ]
    # That server takes no calls. It watches for a fetch while arguments are made from its schema.
    return [] if SCENARIO == "json-schema-ref-no-deref" else calls


def main():
    plan = plan_from({"target": target()}, Path(), SCENARIO)
    with closing(WorkerContext()) as station:
        checked, keeper, connector = preflight(station, plan, {}, SCENARIO, try_workload=False)
        catalog = checked.catalog
        requests = [Request("tools/call", params) for params in tool_calls(catalog)]
        requests += [Request("resources/read", {"uri": each["uri"]}) for each in catalog.resources]
        requests += [Request("prompts/get", {"name": each["name"]}) for each in catalog.prompts]
        with closing(connector), closing(keeper):
            Caller(station.dispatcher, keeper, station.floor.unscored).gather(requests)


main()
