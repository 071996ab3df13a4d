"""A probe run passes only on evidence."""

import json
import time

import jwt
import pytest

from loadgen.probes.verdict import conclusion
from loadgen.summary.model import ProbeFinding
from tests.probes.probing import FAILING, SIGNED_IN, TOKENS, probe
from tests.support.process import url_server
from tests.support.runs import loadgen

SECRET = "sk-4f9a1c77e2b04d6a8c31"


@pytest.mark.parametrize(
    ("verdicts", "required", "code"),
    [
        ({"a": "pass", "b": "not_tested"}, [], 0),
        ({"a": "info", "b": "not_applicable"}, ["b"], 0),
        ({"a": "pass", "b": "not_tested"}, ["b"], 3),
        ({"a": "not_applicable", "b": "not_tested"}, [], 3),
        ({"a": "fail", "b": "not_tested"}, ["b"], 1),
    ],
)
def test_exit_0_needs_a_verdict_and_every_required_probe(verdicts, required, code):
    findings = [ProbeFinding(name=name, verdict=verdict, evidence="why") for name, verdict in verdicts.items()]
    assert conclusion(findings, required)[0] == code


def test_a_tool_that_answers_with_error_text_passes_nothing_and_its_secret_argument_is_masked(tmp_path):
    tool = ("--slow-tool", "work " + json.dumps({"api_key": SECRET}))
    with url_server([*FAILING, "0", tmp_path, "error-text", "0"]) as (_, url):
        probed = probe(tmp_path, url, *SIGNED_IN, *tool, "--only", "streaming,bind")
    probed.expect("not_tested", "replies", "streams", "buffering", "cancel")
    assert "the database is down" in probed.evidence["replies"]
    assert probed.ended.code == 3
    assert 'errors="1"' in (probed.ended.folder / "junit.xml").read_text()
    assert SECRET not in probed.ended.text + (probed.ended.folder / "summary.json").read_text()


def test_a_server_of_a_hosts_file_that_dies_in_a_call_has_not_shut_down_well(tmp_path):
    command, *args = [*FAILING, "stdio", str(tmp_path), "crash", "0"]
    servers = {"other": {"command": "absent"}, "dying": {"command": command, "args": args}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    probed = probe(tmp_path, "mcp.json", "--mcp-server", "dying", "--mcp-tool", "look", "--only", "stdio")
    probed.expect("not_tested", "stdout", "shutdown")
    assert probed.ended.code == 3


def test_an_endless_stream_is_not_said_to_be_cut_and_an_expired_token_shows_nothing(tmp_path):
    env = TOKENS | {"OLD": jwt.encode({"exp": time.time() - 60}, jwt.Key.load("k" * 32, "HS256"))}
    with url_server([*FAILING, "0", tmp_path, "endless", "0"]) as (_, url):
        options = ("--only", "idle,audience", "--idle", "30s", "--other-audience-env", "OLD")
        probed = probe(tmp_path, url, *SIGNED_IN, *options, env=env)
    probed.expect("not_tested", "idle", "audience")
    assert "we stopped reading" in probed.evidence["idle"]
    assert "expired" in probed.evidence["audience"]


def test_an_empty_target_is_not_replaced_by_the_reference_server(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "junit.xml").write_text("an earlier pass")
    ended = loadgen(tmp_path, "probe", "", "--mcp-out", "out")
    assert ended.code == 2
    assert "The target is empty" in ended.err
    assert not (tmp_path / "out" / "junit.xml").exists()
