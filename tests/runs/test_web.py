"""Locust's web UI can start, stop and size a run, and do nothing else."""

import json
from contextlib import contextmanager, suppress

import httpx
import psutil

from tests.support.capacity import capacity_server
from tests.support.loading import await_load, free_port, steady
from tests.support.process import wait_for
from tests.support.runs import LOCUST, LOCUSTFILE, started, write_plan

SECRET = "planted-7f3a9c1e5b"


@contextmanager
def web_ui(tmp_path, *options):
    def answers():
        with suppress(httpx.TransportError):
            return ui.get("/").is_success

    port = free_port()
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as ui,
        started([*LOCUST, "-f", LOCUSTFILE, "--web-port", port, *options], tmp_path) as running,
    ):
        wait_for(answers)
        yield ui, running


def finished(running, load):
    file = running.folder / "summary.json"
    with suppress(FileNotFoundError):
        summary = json.loads(file.read_text())
        return summary["status"] != "running" and summary["steps"][0]["load"] == load and summary


def test_the_form_cannot_set_a_command_a_path_or_the_target_and_no_page_holds_a_secret(tmp_path):
    marker = tmp_path / "ran"
    with capacity_server("--ms", 5) as server, capacity_server() as other:
        options = ["-H", f"{server.url}?key={SECRET}", "--mcp-header", f"Authorization: Bearer {SECRET}"]
        with web_ui(tmp_path, *options, "--mcp-rate", 50) as (ui, running):
            listening = [
                each.laddr.ip
                for each in psutil.Process(running.process.pid).net_connections()
                if each.status == "LISTEN"
            ]
            assert listening == ["127.0.0.1"]
            start = {"user_count": 2, "spawn_rate": 1}
            for extra in ({"mcp_stdio": f"touch {marker}"}, {"html_file": str(marker)}, {"host": other.url}):
                assert ui.post("/swarm", data=start | extra).json()["success"] is False
            assert server.calls() == 0

            assert ui.post("/swarm", data=start | {"run_time": "2s"}).json()["success"]
            summary = wait_for(lambda: finished(running, 50))
            assert (summary["status"], summary["steps"][0]["offered"]) == ("complete", 100)

            def shown():
                return {each["name"]: each["num_requests"] for each in ui.get("/stats/requests").json()["stats"]}

            wait_for(lambda: shown().get("work") == server.calls())
            for page in (
                "/",
                "/stats/requests",
                "/stats/report",
                "/logs",
                "/exceptions",
                "/tasks",
                "/stats/requests/csv",
            ):
                assert SECRET not in ui.get(page).text
    assert not marker.exists()
    assert other.calls() == 0


def test_it_sizes_a_run_and_stop_ends_one_that_has_no_duration(tmp_path):
    with capacity_server("--slots", 50, "--ms", 20) as server:
        plan = write_plan(tmp_path, steady(server.url, concurrency=2, duration="forever"))
        with web_ui(tmp_path, "--mcp-plan", plan, "--processes", 2) as (ui, running):
            wait_for(lambda: ui.get("/worker-count").json()["worker_count"] == 2)
            ui.post("/swarm", data={"user_count": 2, "spawn_rate": 1})
            await_load(server)
            ui.post("/swarm", data={"user_count": 5, "spawn_rate": 1})
            await_load(server, server.calls() + 100)
            ui.post("/stop")
            second = wait_for(lambda: finished(running, 5))
    (first,) = (json.loads(file.read_text()) for file in running.folder.glob("earlier/*/summary.json"))
    assert [(each["status"], each["steps"][0]["load"]) for each in (first, second)] == [
        ("complete", 2),
        ("complete", 5),
    ]
    assert first["totals"]["sent"] + second["totals"]["sent"] == server.calls()


def test_autostart_and_autoquit_end_with_our_exit_code(tmp_path):
    with capacity_server("--errors", 0.5, "--ms", 1, "--seed", 1) as server:
        options = ["-H", server.url, "-u", 2, "-t", "1s", "--autostart", "--autoquit", 0, "--web-port", free_port()]
        with started([*LOCUST, "-f", LOCUSTFILE, *options], tmp_path) as running:
            ended = running.wait()
    assert (ended.code, ended.summary["status"]) == (1, "complete")
