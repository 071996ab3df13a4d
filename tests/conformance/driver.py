"""The client that the conformance suite runs: our detection, then the calls that a scenario wants to see."""

# First, since it patches for gevent.
from tests.client.calls import connector_for, outcome_of

# isort: split
import json
import os
import sys
from contextlib import closing
from random import Random

from gevent.pool import Group

from loadgen.client.listing import read_catalog
from loadgen.workload.generate.arguments import generate_checked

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
        {"name": tool["name"], "arguments": generate_checked(tool["inputSchema"], Random(0), 1).sets[0]}
        for tool in catalog.tools
    ]
    # That server takes no calls. It watches for a fetch while arguments are made from its schema.
    return [] if SCENARIO == "json-schema-ref-no-deref" else calls


def main():
    with closing(connector_for(target())) as connector:
        session, route = connector.detect()
        with closing(session):
            catalog = read_catalog(session, [])
            unusable = connector.learn(route, catalog)
            calls = [("tools/call", params) for params in tool_calls(catalog) if params["name"] not in unusable]
            calls += [("resources/read", {"uri": each["uri"]}) for each in catalog.resources]
            calls += [("prompts/get", {"name": each["name"]}) for each in catalog.prompts]
            outcomes = Group().map(lambda call: outcome_of(session, method=call[0], args=call[1]), calls)
    assert all(outcome["kind"] == "ok" for outcome in outcomes), outcomes


main()
