"""`loadgen init`: the ways to name a target, and what must stay out of the file."""

import json
from pathlib import Path

import pytest
import yaml

from loadgen.plan.loading import load_plan
from loadgen.plan.model import Target
from loadgen.plan.options import Options
from loadgen.plan.portable import portable_target
from tests.support.capacity import CAPACITY_STDIO
from tests.support.runs import loadgen

SECRET = "hunter2hunter2"
RANDOM = "Zx81kQp0Lm44TTa9bb"


def test_options_come_before_two_dashes_and_the_command_runs_where_it_was_tried(tmp_path):
    (tmp_path / "plans").mkdir()
    ended = loadgen(tmp_path, "init", "-o", "plans/a.yaml", "--", f"API_KEY={SECRET}", *CAPACITY_STDIO)
    assert "MCP_API_KEY: the value in target.env.API_KEY" in ended.err, ended.text
    target = load_plan(tmp_path / "plans" / "a.yaml", Options()).target
    assert (target.command, target.env) == (CAPACITY_STDIO, {"API_KEY": "${MCP_API_KEY}"})
    assert Path(target.cwd).resolve() == tmp_path.resolve()


def test_a_url_takes_options_after_it_and_a_server_with_no_safe_tool_still_gets_a_plan(features, tmp_path):
    server = features("era=new")
    ended = loadgen(tmp_path, "init", server.target["url"], "--mcp-header", f"Authorization: Bearer {SECRET}")
    text = (tmp_path / "plan.yaml").read_text()
    assert SECRET not in text + ended.text
    assert "none of the server's 9 tools is marked read-only and worked" in ended.text
    assert yaml.safe_load(text) == {
        "target": server.target | {"headers": {"Authorization": "Bearer ${MCP_TOKEN}"}},
        "workload": [{"method": "tools/list"}],
    }
    assert not server.received("tools/call")


def test_a_hosts_file_is_referred_to_and_the_options_apply_to_its_server(features, tmp_path):
    server = features("era=both")
    servers = {"a": {"command": "false"}, "b": server.target | {"headers": {"X-Api-Key": SECRET}}}
    (tmp_path / "my mcp.json").write_text(json.dumps({"mcpServers": servers}))
    options = ["--server", "b", "--mcp-protocol", "2025-06-18", "--mcp-header", "X-Team: search", "-o", "-"]
    ended = loadgen(tmp_path, "init", "my mcp.json", *options)
    assert ended.code == 0, ended.text
    named = {"config": "my mcp.json", "server": "b", "protocol": "2025-06-18", "headers": {"X-Team": "search"}}
    assert yaml.safe_load(ended.out)["target"] == named
    assert server.received()[0]["params"]["protocolVersion"] == "2025-06-18"
    assert not (tmp_path / "plan.yaml").exists()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["true"], "plan.yaml exists already"),
        (["true", "-o", "b.yaml"], "-o could be loadgen's option or the server's"),
        (["--mcp-stdio", "true", "false"], "name one target"),
    ],
)
def test_what_is_unclear_or_would_lose_a_file_is_refused(arguments, reason, tmp_path):
    (tmp_path / "plan.yaml").write_text("mine")
    ended = loadgen(tmp_path, "init", *arguments)
    assert (ended.code, reason in ended.text) == (2, True), ended.text
    assert (tmp_path / "plan.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("target", "written"),
    [
        ({"url": f"https://ada:{SECRET}@h.test/mcp"}, "https://${MCP_USER}:${MCP_PASSWORD}@h.test/mcp"),
        ({"url": f"https://h.test/mcp?api_key={SECRET}&v=2"}, "?api_key=${MCP_API_KEY}&v=2"),
        ({"url": f"https://h.test/s/{RANDOM}/mcp"}, "https://h.test/s/${MCP_URL_KEY}/mcp"),
        ({"url": "https://h.test/github-server-2025-v2/mcp"}, "/github-server-2025-v2/mcp"),
        ({"url": "https://h.test", "headers": {"X-Access": RANDOM}}, "${MCP_X_ACCESS}"),
        ({"url": "https://h.test", "headers": {"Authorization": "Bearer ${MINE}"}}, "Bearer ${MINE}"),
        ({"command": ["server", "--token", SECRET]}, "${MCP_TOKEN}"),
        ({"command": ["server", f"postgres://ada:{SECRET}@db/x"]}, "postgres://${MCP_USER}:${MCP_PASSWORD}@db/x"),
        ({"command": ["server"], "env": {"DB": f"postgres://ada:{SECRET}@db/x"}}, "${MCP_DB}"),
    ],
)
def test_a_literal_credential_becomes_a_variable_and_all_else_stays(target, written):
    portable, variables = portable_target(Target.model_validate(target), Path.cwd())
    text = json.dumps(portable)
    assert written in text
    assert SECRET not in text
    assert RANDOM not in text
    assert text.count("${MCP_") == len(variables)
