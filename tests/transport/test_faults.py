"""Lost sessions, deadlines, retries, resuming and our own limits."""

import itertools
import time
from contextlib import ExitStack
from email.utils import formatdate

import pytest

from tests.client.cases import CLIENTS, case, kinds, run_cases
from tests.servers.scripted import fine, scripted
from tests.support.process import wait_for
from tests.support.runs import LOADGEN, run, run_plan, write_plan
from tests.transport.plans import assert_all_ok, outcomes, plan_for, run_tools, series_of, warned


def silent(ask):
    ask.await_hang_up()


def on_call(number, act, otherwise=fine):
    numbers = itertools.count(1)
    return lambda ask: (act if next(numbers) == number else otherwise)(ask)


@pytest.mark.parametrize("status", [404, 400])
def test_a_forgotten_session_is_counted_and_replaced(tmp_path, status):
    def forget(ask):
        ask.server.sessions.clear()
        fine(ask)

    with scripted({"tool": on_call(5, forget)}) as server:
        server.lost_status = status
        ended = run_tools(tmp_path, server, rate=20)
    summary = ended.summary
    assert outcomes(summary) == {"tool": {"ok", "session_lost"}}
    assert summary["counters"]["sessions_lost"] == summary["phases_ms"]["recovery"]["count"] == 2
    assert server.calls()["tool"] <= summary["totals"]["sent"]
    assert not server.sessions
    assert ended.code != 0


def test_sessions_that_are_refused_are_asked_for_with_back_off(tmp_path):
    down = []

    def gate(ask):
        return down and ask.reply(status=503 if ask.seen.method == "initialize" else 404)

    with scripted({"tool": on_call(2, lambda ask: (down.append(time.monotonic()), fine(ask)))}, gate=gate) as server:
        summary = run_tools(tmp_path, server, rate=100, sessions=1, duration="1500ms").summary
    assert outcomes(summary)["tool"] - {"ok"} == {"session_lost", "http_503"}
    attempts_s = [seen.at_s for seen in server.asked("initialize") if seen.at_s > down[0]]
    assert summary["counters"]["sessions_refused"] == len(attempts_s) > 1
    for number, (earlier_s, later_s) in enumerate(itertools.pairwise(attempts_s)):
        assert later_s - earlier_s >= min(0.05 * 2**number, 1)
    assert "recovery" not in summary["phases_ms"]


def test_sessions_are_deleted_unless_abandoned_on_purpose(tmp_path):
    with scripted() as server:
        counters = run_tools(tmp_path, server, rate=40, session_life=2, abandon="50%").summary["counters"]
    assert counters["sessions_opened"] == len(server.asked("initialize"))
    assert counters["sessions_closed"] == len(server.asked("DELETE")) > 1
    assert counters["sessions_abandoned"] == len(server.sessions) > 1


def test_a_deadline_cancels_as_the_era_requires_with_either_client():
    def gate(ask):
        return ask.seen.tool and [silent(ask)]

    with ExitStack() as stack:
        keys = itertools.product(("sessions", "stateless"), CLIENTS)
        servers = {key: stack.enter_context(scripted(gate=gate, mode=key[0])) for key in keys}
        call = {"tool": "fine", "deadline_s": 1}
        found = run_cases({key: case({"url": each.url, "client": key[1]}, call, call) for key, each in servers.items()})
        for key, server in servers.items():
            assert kinds(found[key]) == ["timeout"] * 2
            wait_for(lambda server=server: len(server.hang_ups) == 2)
            calls = {seen.message["id"] for seen in server.asked("tools/call")}
            told = {seen.message["params"]["requestId"] for seen in server.asked("notifications/cancelled")}
            assert told == (calls if key[0] == "sessions" else set()), key


def test_a_call_is_retried_only_under_a_policy_and_not_before_retry_after(tmp_path):
    times_s = {}

    def refusing_once(status, retry_after):
        def script(ask):
            tries_s = times_s.setdefault((ask.seen.tool, ask.seen.message["params"]["arguments"]["key"]), [])
            tries_s.append(time.monotonic())
            ask.reply(ask.result(), status if len(tries_s) == 1 else 200, {"Retry-After": retry_after()})

        return script

    scripts = {
        "no_policy": refusing_once(429, lambda: 0),
        "seconds": refusing_once(429, lambda: 1),
        "date": refusing_once(503, lambda: formatdate(time.time() + 2, usegmt=True)),
        "past_deadline": refusing_once(429, lambda: 3600),
        "hopeless": refusing_once(403, lambda: 0),
    }
    retry = {"retry": {"attempts": 3, "backoff": "1ms"}}
    tools = [{"tool": name, "args": {"key": "{{ uuid }}"}} | ({} if name == "no_policy" else retry) for name in scripts]
    with scripted(scripts) as server:
        summary = run_plan(tmp_path, plan_for({"url": server.url}, tools, rate=10)).summary
    failing = {"no_policy": {"http_429"}, "past_deadline": {"http_429"}, "hopeless": {"http_403"}}
    assert outcomes(summary) == failing | {"seconds": {"ok"}, "date": {"ok"}}
    for (tool, _), tries_s in times_s.items():
        assert len(tries_s) == (1 if tool in failing else 2)
        assert tool in failing or tries_s[1] - tries_s[0] > 0.9
    assert server.calls().total() == summary["totals"]["sent"] + summary["counters"]["retries"]
    assert warned(summary, "retried")


def test_a_broken_stream_is_resumed_from_its_last_event_and_the_call_is_not_sent_again(tmp_path):
    parked = {}

    def breaking(ask):
        event_id = f"{ask.seen.tool}-{ask.seen.session}-{ask.seen.message['id']}"
        parked[event_id] = ask.event()
        ask.begin_stream()
        ask.chunk(f"id: {event_id}\nretry: 100\ndata:\n\n".encode())
        ask.hang_up() if ask.seen.tool == "dropped" else ask.chunk(b"")

    def resume(ask):
        if not (event_id := ask.headers["Last-Event-ID"]):
            return False
        if event_id.startswith("forgotten"):
            return ask.reply(status=500)
        ask.begin_stream()
        ask.chunk(parked.pop(event_id))
        ask.await_hang_up()
        return True

    with scripted(dict.fromkeys(("ended", "dropped", "forgotten"), breaking), gate=resume) as server:
        summary = run_tools(tmp_path, server).summary
    assert outcomes(summary) == {"ended": {"ok"}, "dropped": {"ok"}, "forgotten": {"no_reply"}}
    assert summary["counters"]["resumes"] == len(server.asked("GET")) == summary["steps"][0]["sent"]
    assert server.calls().total() == summary["totals"]["sent"]
    assert series_of(summary)["ended"]["latency_ms"]["p50"] > 95


def test_legacy_sse_works_and_the_end_of_its_stream_is_a_lost_session(tmp_path):
    answer = on_call(5, lambda ask: ask.outbox.put(None), lambda ask: ask.outbox.put(ask.result()))
    with scripted({"tool": answer}, mode="legacy") as server:
        summary = run_tools(tmp_path, server, target={"transport": "sse"}, rate=20).summary
    assert summary["target"]["transport"] == "sse"
    assert outcomes(summary) == {"tool": {"ok", "session_lost"}}
    assert summary["counters"]["sessions_lost"] == summary["phases_ms"]["recovery"]["count"] == 1
    assert not any(seen.verb == "POST" and seen.path == "/mcp" for seen in server.seen)


def test_running_out_of_descriptors_is_our_limit_and_not_the_servers(tmp_path):
    with scripted({"silent": silent}, mode="stateless") as server:
        plan = write_plan(tmp_path, plan_for({"url": server.url}, ["silent"], rate=150, deadline="1500ms"))
        ended = run(["sh", "-c", 'ulimit -n 96; exec "$@"', "sh", *LOADGEN, "run", plan], tmp_path)
    assert outcomes(ended.summary) == {"silent": {"timeout", "generator_limit"}}
    assert "file descriptors" in ended.text
    assert ended.code == 3, ended.text


@pytest.mark.parametrize("load", [{"concurrency": 20_000}, {"concurrency": 200, "open_rate": 1000}])
def test_more_sessions_than_descriptors_end_the_run_before_any_load(tmp_path, load):
    with scripted() as server:
        plan = write_plan(tmp_path, plan_for({"url": server.url}, **load))
        ended = run(["sh", "-c", 'ulimit -n 96; exec "$@"', "sh", *LOADGEN, "run", plan], tmp_path)
    assert ended.code == 2
    wanted = load["concurrency"]
    assert f"of {wanted:,} sessions could be opened: the load generator ran out of file descriptors" in ended.text


def test_a_redirect_within_the_origin_is_resolved_once(tmp_path):
    def gate(ask):
        return ask.path == "/mcp?key=k" and ask.reply(status=307, headers={"Location": f"{ask.server.url}/"})

    with scripted(gate=gate) as server:
        ended = run_tools(tmp_path, server, target={"url": f"{server.url}?key=k"})
    assert_all_ok(ended)
    assert [seen.path for seen in server.seen if seen.path != "/mcp/?key=k"] == ["/mcp?key=k"]
    assert warned(ended.summary, "redirects")


def test_a_gateways_refusal_is_explained():
    advice = {401: "credentials", 403: "Origin", 421: "this Host"}
    with scripted(gate=lambda ask: ask.reply(b"not you", int(ask.path[1:]), {})) as server:
        found = run_cases({status: case({"url": f"{server.origin}/{status}"}) for status in advice})
    for status, words in advice.items():
        assert "not you" in kinds(found[status])
        assert words in kinds(found[status])
        assert [seen.method for seen in server.seen if seen.path == f"/{status}"] == ["server/discover", "initialize"]


def test_rejected_arguments_end_the_run_with_the_servers_words_before_any_load(tmp_path):
    def gate(ask):
        return ask.seen.tool and ask.reply(ask.envelope(error={"code": -32602, "message": "no such city"}))

    with scripted(gate=gate) as server:
        ended = run_plan(tmp_path, plan_for({"url": server.url}) | {"workload": [{"tool": "fine"}]})
    assert ended.code == 2
    assert "no such city" in ended.text
    assert server.calls().total() <= 6
    assert not server.sessions
