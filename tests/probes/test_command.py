import signal

import psutil
import pytest

from loadgen.probes.suite import chosen
from tests.probes.probing import FAULTY, OTHER_TOKENS, TOKENS, over_http, over_stdio, probe
from tests.support.process import is_alive, wait_for
from tests.support.reference import reference_server
from tests.support.runs import LOADGEN, ROOT, loadgen, started


def test_the_reference_server_fails_nothing(tmp_path):
    probed = probe(tmp_path)
    assert list(probed.verdicts) == [name for _, name in chosen(())]
    assert probed.ended.code == 0, probed.ended.out
    probed.expect("pass", "replies", "resume", "streams", "cancel", "disconnect", "buffering", "idempotency")
    probed.expect("pass", "origin", "host", "bind", "auth", "tls", "session-owner", "affinity", "body-limit", "drain")
    # A busy machine can lower the overlap that is seen, but never raise it.
    assert all("overlapped" in probed.evidence[name] for name in ("overlap", "overlap-across"))
    assert "No overlap" in probed.evidence["shared-state"]
    assert "overlapped" not in probed.evidence["shared-state"]
    summary = probed.ended.summary
    assert (summary["kind"], summary["status"], summary["environment"]["tls"]) == ("probe", "complete", "TLSv1.3")
    assert summary["command"].startswith("loadgen probe")
    assert summary["environment"]["tcp_connect_ms"] > 0


def test_a_reference_server_that_is_not_ours_gets_no_write_and_legacy_sse_is_probed_too(tmp_path):
    with reference_server("--extras", "--transport", "sse") as server:
        probed = probe(tmp_path, server.url, "--only", "origin,host,idempotency,resume")
        assert server.stats()["tools"]["commit"]["started"] == 0
    probed.expect("pass", "origin", "host")
    probed.expect("not_tested", "idempotency", "resume")


def test_the_name_of_the_reference_server_unlocks_no_tool_that_writes(tmp_path):
    over_stdio(tmp_path, "impostor", "overlap,idempotency,cancel").expect("not_tested", "overlap", "idempotency")


def test_rejected_credentials_stop_it_with_the_reason_and_not_the_token(tmp_path):
    wrong = ("--mcp-header", f"Authorization: Bearer {TOKENS['FOREIGN']}")
    ended = over_http(tmp_path, "", "origin", credentials=wrong).ended
    assert (ended.code, ended.summary["status"]) == (2, "failed")
    assert "401" in ended.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--only", "orign"), 'Did you mean "origin"?'),
        (("--slow-tool", "work {ms: 1}"), "not a JSON object"),
        (OTHER_TOKENS, "must hold one token"),
        (("--mcp-stdio", f"{' '.join(FAULTY)} stdio .", "--slow-tool", "wrk"), 'Did you mean "work"?'),
    ],
)
def test_a_mistake_is_named(tmp_path, arguments, words):
    ended = loadgen(tmp_path, "probe", *arguments)
    assert ended.code == 2
    assert words in ended.err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_keeps_its_findings_and_leaves_no_server(tmp_path, number):
    command = [*LOADGEN, "probe", "--mcp-out", "results", "--only", "replies,idle", "--idle", "50s"]
    with started(command, tmp_path) as running:
        wait_for(lambda: "replies" in running.out)
        children = psutil.Process(running.process.pid).children(recursive=True)
        running.process.send_signal(number)
        ended = running.wait()
    assert (ended.code, ended.summary["status"]) == (3, "interrupted")
    assert [each["name"] for each in ended.summary["probes"]] == ["replies"]
    assert children
    assert not any(map(is_alive, children))


def test_the_manual_describes_every_probe():
    manual = (ROOT / "docs" / "probes.md").read_text()
    assert [name for _, name in chosen(()) if f"`{name}`" not in manual] == []
