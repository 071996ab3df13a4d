"""However a run ends, it leaves a true summary and says so in its exit code."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.capacity import CAPACITY_STDIO, capacity_server
from tests.support.loading import await_load, free_port, steady
from tests.support.process import wait_for
from tests.support.runs import LOADGEN, Ended, loadgen, run, run_plan, started, write_plan


@pytest.mark.parametrize(("how", "processes"), [("ctrl-c", ["--processes", "2"]), ("sigterm", [])])
def test_an_interrupted_run_keeps_what_it_measured(tmp_path, how, processes):
    with capacity_server("--slots", 50, "--ms", 100) as server:
        plan = write_plan(tmp_path, steady(server.url, concurrency=8, duration="60s"))
        with started([*LOADGEN, "run", plan, *processes], tmp_path) as running:
            await_load(server)
            if how == "ctrl-c":
                os.killpg(running.process.pid, signal.SIGINT)
            else:
                running.process.terminate()
            ended = running.wait()
    summary = ended.summary
    assert (ended.code, summary["status"]) == (3, "interrupted")
    assert summary["totals"]["sent"] == server.calls()
    assert summary["totals"]["errors"] == {}
    assert 0 < summary["totals"]["cancelled"] <= 8
    assert summary["steps"][0]["ok"] >= 40
    assert summary["counters"]["sessions_opened"] == summary["counters"]["sessions_closed"]


def test_a_run_whose_terminal_has_gone_still_writes_its_report(tmp_path):
    terminal, its_end = os.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    with capacity_server("--slots", 50, "--ms", 20) as server:
        plan = write_plan(tmp_path, steady(server.url, concurrency=8, duration="60s"))
        command = [*LOADGEN, "run", plan, "--mcp-out", tmp_path / "results", "--mcp-metrics", "off", "--processes", "1"]
        with subprocess.Popen([sys.executable, "-c", login, *command], stdin=its_end, cwd=tmp_path) as process:
            try:
                os.close(its_end)
                await_load(server)
                os.close(terminal)
                # A shell passes the signal on to the whole job.
                os.killpg(process.pid, signal.SIGHUP)
                ended = Ended(process.wait(60), "", "", tmp_path / "results")
            finally:
                process.kill()
    assert (ended.code, ended.summary["status"]) == (3, "interrupted")
    assert ended.summary["totals"]["sent"] == server.calls()
    assert (ended.folder / "report.html").exists()


@pytest.mark.parametrize(("before", "code"), [([], -signal.SIGTERM), (["nohup"], 0)])
def test_sighup_is_sigterm_unless_under_nohup(tmp_path, before, code):
    program = "import signal, loadgen.hangup; loadgen.hangup.on_hangup(); signal.raise_signal(signal.SIGHUP)"
    assert run([*before, sys.executable, "-c", program], tmp_path).code == code


def test_ctrl_c_in_the_middle_of_a_call_is_held_until_that_is_counted(tmp_path):
    source = """if True:
        import signal
        from locust import events
        from loadgen import PlanUser
        heard = []

        @events.request.add_listener
        def interrupt(**_):
            heard.append(1)
            if len(heard) == 20:
                signal.raise_signal(signal.SIGINT)
    """
    (tmp_path / "halfway.py").write_text(source)
    with capacity_server("--ms", 1) as server:
        ended = loadgen(tmp_path, "run", "-f", "halfway.py", server.url, "-u", 1)
    assert (ended.code, ended.summary["status"]) == (3, "interrupted")
    assert ended.summary["totals"]["sent"] == server.calls()


def test_a_killed_search_keeps_the_steps_that_it_finished(tmp_path):
    def saved():
        return json.loads(file.read_text()) if (file := running.folder / "summary.json").exists() else {}

    with capacity_server() as server, started([*LOADGEN, "run", server.url], tmp_path) as running:
        wait_for(lambda: saved().get("steps"))
        running.process.kill()
        summary = running.wait().summary
    assert (summary["status"], summary["exit_code"]) == ("running", None)
    assert (summary["knee"]["outcome"], summary["knee"]["value"]) == ("unconfirmed", None)


@pytest.mark.parametrize("load", [{"concurrency": 4, "duration": "2s"}, {"rate": 400, "duration": "2s"}])
def test_a_server_that_crashes_fails_the_run(tmp_path, load):
    with capacity_server("--slots", 50, "--ms", 1, "--exit-after-calls", 100) as server:
        ended = run_plan(tmp_path, steady(server.url, **load))
    summary = ended.summary
    assert ended.code == 1
    assert 90 <= summary["totals"]["ok"] <= 100
    assert summary["totals"]["errors"].keys() <= {"connect_failed", "connection_lost"}


def test_a_child_that_crashes_fails_the_run_although_it_is_replaced(tmp_path):
    plan = steady("", concurrency=2, duration="2s")
    plan["target"] = {"command": [*CAPACITY_STDIO, "--ms", "1", "--exit-after-calls", "150"]}
    ended = run_plan(tmp_path, plan)
    assert ended.code == 1
    assert ended.summary["counters"]["child_crashes"] >= 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["http://127.0.0.1:{port}/mcp", "--processes", "1"], "Connection refused"),
        (["--mcp-stdio", "no-such-program"], "cannot start no-such-program"),
        (
            ["--mcp-stdio", "sh -c 'echo out of cheese >&2; exit 7'"],
            "exited with code 7. Its stderr ends: out of cheese",
        ),
        (["missing.yaml", "--processes", "2"], "missing.yaml"),
        (["{url}", "--mcp-tool", "wrok"], 'Did you mean "work"?'),
        (["{url}", "--mcp-header", "X-Key: ${{NOT_SET}}"], "NOT_SET"),
        (["{url}", "--mcp-rate", "50000000"], "limit of 500,000/s for each worker"),
        (["{url}", "--mcp-out", "/dev/null/results"], "Cannot write results"),
    ],
)
def test_a_run_that_cannot_work_ends_at_once_with_one_message(tmp_path, arguments, said):
    with capacity_server() as server:
        arguments = [each.format(port=free_port(), url=server.url) for each in arguments]
        ended = loadgen(tmp_path, "run", *arguments, env={"LOCUST_MCP_OUT": None})
    assert ended.code == 2
    assert said in ended.err
    assert ended.err.startswith("loadgen: ")
    assert ended.err.count("loadgen: ") == 1
    assert not (tmp_path / "runs").exists()
    assert server.calls() <= 8


def test_preflight_tries_an_entry_three_times(tmp_path):
    with capacity_server("--errors", 1) as server:
        ended = run_plan(tmp_path, steady(server.url, rate=10))
    assert (ended.code, ended.summary["status"], ended.summary["steps"]) == (2, "failed", [])
    assert server.calls() == ended.summary["totals"]["failed"] == 3


def test_a_check_shows_each_call_and_offers_no_load(tmp_path):
    with capacity_server("--tool", "one:1", "--tool", "two:1") as server:
        ended = loadgen(tmp_path, "run", server.url, "--mcp-check")
    assert ended.code == 0
    assert "tools/call one" in ended.out
    assert "tools/call two" in ended.out
    assert server.calls() == 2
    assert not ended.folder.exists()


def test_a_master_whose_workers_never_come_has_never_started(tmp_path):
    options = ["--master-bind-host", "127.0.0.1", "--master-bind-port", free_port(), "--expect-workers-max-wait", 1]
    ended = loadgen(tmp_path, "run", "--master", *options)
    assert ended.code == 2
    assert "Only 0 of 1 workers" in ended.err


def test_a_master_does_not_wait_for_a_fork_that_has_died(tmp_path):
    source = "import os\nfrom loadgen import PlanUser\n"
    source += "os.register_at_fork(after_in_child=lambda: os._exit(0))"
    (tmp_path / "dying.py").write_text(source)
    ended = loadgen(tmp_path, "run", "dying.py", "--processes", 1)
    assert ended.code == 2
    assert "ended before the run began" in ended.err
