"""What Locust's options and a bare locustfile do in a whole run."""

import csv
import json
import socket
import sys
import textwrap

import pytest

from tests.support.capacity import capacity_server
from tests.support.loading import free_port, steady
from tests.support.runs import LOCUST, LOCUSTFILE, loadgen, run, started, write_plan


def test_a_taken_master_port_is_one_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ended = run([*LOCUST, "-f", LOCUSTFILE, "--headless", "--processes", 2, "--master-bind-port", port], tmp_path)
    assert ended.code == 2
    assert ended.err.startswith(f"loadgen: The master cannot listen on 127.0.0.1:{port}: Address already in use.")
    assert ended.err.count("\n") == 1


def test_locusts_own_outputs_hold_the_runs_calls(tmp_path):
    outputs = ["--json", "--json-file", "out/run", "--csv", "out/run", "--html", "out/{u}-{t}.html", "--print-stats"]
    with capacity_server("--ms", 20) as server:
        plan = write_plan(tmp_path, steady(server.url))
        ended = loadgen(tmp_path, "run", plan, "-u", 2, "-t", "1s", "--reset-stats", *outputs)
    assert ended.code == 0
    (printed,) = json.loads(ended.out)
    preflight_calls = 1
    assert (printed["name"], printed["num_requests"]) == ("work", server.calls() - preflight_calls)
    assert json.loads((tmp_path / "out/run.json").read_text())[0]["num_requests"] == printed["num_requests"]
    assert f'"num_requests": {printed["num_requests"]}' in (tmp_path / "out/2-1.html").read_text()
    with (tmp_path / "out/run_stats.csv").open() as rows:
        assert int(next(csv.DictReader(rows))["Request Count"]) == printed["num_requests"]
    assert "# reqs" in ended.err


def test_a_host_in_a_settings_file_cannot_overrule_the_plan(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as planned, socket.create_server(("127.0.0.1", 0)) as other:
        urls = [f"http://127.0.0.1:{each.getsockname()[1]}" for each in (planned, other)]
        write_plan(tmp_path, {"target": {"url": urls[0], "tokens": "hunter2"}})
        (tmp_path / "locust.conf").write_text(f"host = {urls[1]}\nmcp-header = Authorization: Bearer hunter2")
        conflict = loadgen(tmp_path, "run", "plan.yaml", "--processes", 2)
        stray = loadgen(tmp_path, "run", urls[0])
        for listener in (planned, other):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()
    assert (conflict.code, stray.code) == (2, 2)
    assert "host in locust.conf" in conflict.err
    assert f"{urls[1]} here, and {urls[0]} in plan.yaml:1" in conflict.err
    assert f"written for {urls[1]} cannot go to {urls[0]}" in stray.err


TASKS = """
    from locust import events, tag, task
    from loadgen import McpUser

    @events.init_command_line_parser.add_listener
    def add_option(parser):
        parser.add_argument("--tool")

    class Reader(McpUser):
        host = "{url}"

        @tag("wanted")
        @task
        def read(self):
            self.mcp.call_tool(self.environment.parsed_options.tool)

        @task
        def untagged(self):
            self.mcp.call_tool("two")

    class Writer(McpUser):
        @tag("wanted")
        @task
        def write(self):
            self.mcp.call_tool("two")
"""


def test_a_bare_locustfile_runs_with_its_host_its_option_and_the_masters_choice_of_tasks(tmp_path):
    port = free_port()
    with capacity_server("--tool", "one:1", "--tool", "two:1") as server:
        (tmp_path / "tasks.py").write_text(textwrap.dedent(TASKS).format(url=server.url))
        with started([*LOCUST, "-f", "tasks.py", "--worker", "--master-port", port], tmp_path, name="worker"):
            options = ["--tool", "one", "Reader", "-u", 2, "-t", "1s", "--tags", "wanted"]
            ended = loadgen(tmp_path, "run", "tasks.py", "--master", "--master-bind-port", port, *options)
    assert ended.code == 0
    assert {each["name"] for each in ended.summary["steps"][0]["series"]} == {"read", "one"}


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("print('a server')", 'tasks.py has no McpUser class. If it is a server, give --mcp-stdio "python tasks.py".'),
        ("\nimport absent", "tasks.py:2 could not be imported. ModuleNotFoundError: No module named 'absent'"),
        (None, "Could not find 'tasks.py'"),
    ],
)
def test_a_locustfile_that_cannot_run_is_one_message(tmp_path, source, said):
    if source:
        (tmp_path / "tasks.py").write_text(source)
    ended = loadgen(tmp_path, "run", "tasks.py")
    assert (ended.code, ended.err.count("\n")) == (2, 1)
    assert said in ended.err


def test_an_option_chooses_the_server_of_a_hosts_file(tmp_path):
    with capacity_server() as server:
        servers = {"mail": {"command": "no-such-program"}, "files": {"url": server.url}}
        write_plan(tmp_path, {"mcpServers": servers}, "mcp.json")
        ended = loadgen(tmp_path, "run", "mcp.json", "--mcp-server", "files", "--mcp-check")
    assert (ended.code, server.calls()) == (0, 1)


@pytest.mark.parametrize("start", ["import runpy; runpy.run_module('loadgen')", "from loadgen import McpUser"])
def test_windows_gets_one_message(tmp_path, start):
    ended = run([sys.executable, "-c", f"import sys; sys.platform = 'win32'; {start}"], tmp_path)
    assert (ended.code, ended.err.count("\n")) == (2, 1)
    assert "On Windows, use WSL" in ended.err
