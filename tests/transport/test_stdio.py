"""stdio servers: what they are given, what they may say, and that none is left behind."""

import signal
from contextlib import suppress

import psutil
import pytest

from tests.support.process import is_alive, wait_for
from tests.support.runs import LOADGEN, run_plan, started, write_plan
from tests.transport.plans import journal, outcomes, plan_for, stdio_target, warned


def test_noise_floods_long_lines_and_disorder_are_all_success(tmp_path):
    unique = {"args": {"word": "{{ uuid }}"}, "expect": {"contains": "{{ uuid }}"}}
    # `swapped` comes first, since it is answered only when another call follows.
    tools = [{"tool": "swapped"} | unique, {"tool": "echo"} | unique, "large", "flood", "noisy"]
    target = stdio_target(tmp_path, "--banner", env={"GIVEN": "by the plan"})
    plan = plan_for(target, tools, rate=15, deadline="5s")
    summary = run_plan(tmp_path, plan, env={"NOT_GIVEN": "private"}).summary
    assert outcomes(summary) == {name: {"ok"} for name in ("swapped", "echo", "large", "flood", "noisy")}
    assert len(journal(tmp_path, "call")) == summary["totals"]["sent"]
    assert warned(summary, "Scripted server, ready.")
    assert summary["counters"]["noise_lines"] > summary["counters"]["child_starts"]
    for child in journal(tmp_path, "env"):
        assert child["cwd"] == str(tmp_path)
        assert child["env"]["GIVEN"] == "by the plan"
        ours = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "MCP_LOADGEN_CHILD", "GIVEN", "JOURNAL"}
        # The interpreter and macOS each add one for themselves.
        assert child["env"].keys() <= ours | {"LC_CTYPE", "__CF_USER_TEXT_ENCODING"}


@pytest.mark.parametrize(
    ("tool", "kind", "words"),
    [("crash", "child_exit", "code 1. Its stderr ends: out of cheese"), ("endless", "too_large", "max_message")],
)
def test_a_broken_child_fails_its_calls_and_is_replaced(tmp_path, tool, kind, words):
    tools = [{"tool": "echo", "weight": 4}, tool]
    plan = plan_for(stdio_target(tmp_path, max_message="1MiB"), tools, rate=5, duration="2s")
    summary = run_plan(tmp_path, plan).summary
    assert outcomes(summary)[tool] == {kind}
    assert {"ok"} <= outcomes(summary)["echo"] <= {"ok", kind}
    assert words in summary["error_samples"][0]["detail"]
    assert summary["counters"]["sessions_lost"] >= summary["phases_ms"]["recovery"]["count"] >= 1
    assert summary["counters"].get("child_crashes", 0) == (tool == "crash") * summary["counters"]["sessions_lost"]


def test_a_deadline_is_told_to_the_child(tmp_path):
    summary = run_plan(tmp_path, plan_for(stdio_target(tmp_path), ["silent"], rate=4, deadline="1s")).summary
    assert outcomes(summary) == {"silent": {"timeout"}}
    cancelled = [entry["cancelled"] for entry in journal(tmp_path, "cancelled")]
    assert cancelled == [entry["id"] for entry in journal(tmp_path, "call")[1:]]


def test_a_folder_that_a_worker_lacks_is_named_with_the_cure(tmp_path):
    plan = plan_for(stdio_target(tmp_path, cwd="${WHERE}"), ["echo"])
    ended = run_plan(tmp_path, plan, env={"WHERE": str(tmp_path / "gone")})
    assert ended.code == 2
    assert "gone does not exist on this worker" in ended.text
    assert "target.cwd" in ended.text


@pytest.mark.parametrize(
    ("number", "workers"), [(None, 0), (signal.SIGTERM, 2), (signal.SIGKILL, 0), (signal.SIGKILL, 2)]
)
def test_no_descendant_of_a_stubborn_server_outlives_us(tmp_path, number, workers):
    target = stdio_target(tmp_path, "--stubborn", protocol="2025-11-25")
    target["command"] = ["sh", "-c", '"$@"; true', "wrapper", *target["command"]]
    plan = write_plan(tmp_path, plan_for(target, ["echo"], duration="100s" if number else "1s"))
    family = set()
    try:
        with started([*LOADGEN, "run", plan, *(["--processes", workers] if workers else [])], tmp_path) as running:
            wait_for(lambda: len(journal(tmp_path, "call")) > 3)
            for entry in journal(tmp_path, "pid"):
                with suppress(psutil.NoSuchProcess):
                    family.add(psutil.Process(entry["pid"]))
            assert sum(map(is_alive, family)) >= 5 * max(workers, 1)
            if number == signal.SIGKILL:
                family |= set(psutil.Process(running.process.pid).children(recursive=True))
            if number:
                running.process.send_signal(number)
            running.wait()
        # After SIGKILL the clearing up is left to others, who need a moment.
        if number == signal.SIGKILL:
            wait_for(lambda: not any(map(is_alive, family)), 30)
        assert not [process.cmdline() for process in family if is_alive(process)]
    finally:
        for process in filter(is_alive, family):
            process.kill()
