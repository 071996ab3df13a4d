"""Each of Locust's options keeps its meaning, or is refused by name before the run."""

import csv
import json
import socket
import sys
import textwrap

import pytest

from tests.support.capacity import capacity_server
from tests.support.loading import free_port, steady
from tests.support.runs import LOCUST, LOCUSTFILE, loadgen, run, started, write_plan

# Importing Locust patches a process, so this runs in its own. It tries many command lines for the price of one import.
TRY_OPTIONS = """
import json, os, sys
import locust.argument_parser as arguments
from locust import HttpUser, task
from loadgen import McpUser, PlanUser
from loadgen.locust_plugin.options import ports, rules
from loadgen.locust_plugin.options.sources import Sources
from loadgen.errors import CannotStart

def refusal(words, classes=(PlanUser,), **variables):
    os.environ.update(variables)
    parser = arguments.get_parser()
    options, sources = parser.parse_args(words), Sources(parser, words)
    for name in variables:
        del os.environ[name]
    try:
        rules.check_options(options, sources)
        rules.check_options_against(list(classes), sources)
        ports.check_ports(options)
    except CannotStart as error:
        return str(error)

said = {line: refusal(["--headless", *line.split()]) for line in json.loads(sys.argv[1])}
said["variable"] = refusal(["--headless"], LOCUST_TAGS="a")
said["file"] = refusal(["--headless", "--config", "settings.toml"])

class Tasks(McpUser):
    work = task(lambda self: None)

said["with tasks"] = refusal("--headless -T a -E b --equal-weights --show-task-ratio".split(), [Tasks])
said["with others"] = refusal("--headless --exit-code-on-error 7".split(), [PlanUser, HttpUser])
said["unruled"] = sorted(set(rules.locusts_options().values()) ^ set(rules.RULES))
del rules.RULES["--profile"]
said["newer"] = refusal("--headless --profile a".split())
print(json.dumps(said))
"""
REFUSED = {
    "--tags a": "--tags: This applies to @task methods",
    "-E a": "--exclude-tags: This applies to @task methods",
    "--equal-weights": "--equal-weights: This applies to @task methods",
    "--show-task-ratio": "--show-task-ratio: There are no @task methods",
    "--show-task-ratio-json": "--show-task-ratio-json: There are no @task methods",
    "--exit-code-on-error 1": "slo.errors decides",
    "--enable-rebalancing": "--enable-rebalancing: A run keeps the workers",
    "--autoquit 1": "--autoquit: Add --autostart",
    "--master --worker": "--master: A process is a master or a --worker",
    "--master --processes 2": "--processes: This starts a master",
    "--processes -2": "--processes: Give a number",
    "--web-base-path ui": "--web-base-path: Start it with a slash",
    "--tls-cert a.pem": "needs both --tls-cert and --tls-key",
    "--tls-cert a.pem --tls-key a.key": "Cannot read the web UI's certificate and key",
    "--csv-full-history": "--csv-full-history: Add --csv",
    "--logfile /dev/null/log": "--logfile: Cannot write /dev/null/log",
    "--csv /dev/null/run": "--csv: Cannot write /dev/null/run_stats.csv",
    "--json-file /dev/null/run": "--json-file: Cannot write /dev/null/run.json",
    "--html .": "--html: Cannot write .: Is a directory",
    "--master --master-bind-host 127.0.0.1 --master-bind-port {taken}": "The master cannot listen on 127.0.0.1:",
    "--headful --web-port {taken}": "Address already in use. End what holds the port, or change --web-port",
    "--headful --web-port 70000": "The web UI cannot listen on 127.0.0.1:70000",
}
ACCEPTED = "--csv new/run --html new/run.html --json-file new/run --logfile new/log -L debug --web-port {taken}"


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    (folder / "settings.toml").write_text("[tool.locust]\nenable-rebalancing = true")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        lines = {line.format(taken=taken.getsockname()[1]): line for line in (*REFUSED, ACCEPTED)}
        ended = run([sys.executable, "-c", TRY_OPTIONS, json.dumps(list(lines))], folder)
    return {lines.get(line, line): refusal for line, refusal in json.loads(ended.out).items()}


def test_every_option_in_locusts_parser_has_a_rule(said):
    assert said["unruled"] == []


def test_an_option_that_has_no_rule_is_refused(said):
    assert said["newer"].startswith("--profile: This option is newer")


@pytest.mark.parametrize("line", REFUSED)
def test_an_option_that_cannot_keep_its_meaning_is_refused_by_name(said, line):
    assert REFUSED[line] in said[line]


def test_a_refusal_names_the_variable_or_the_file(said):
    assert said["variable"].startswith("--tags (set by LOCUST_TAGS): ")
    assert said["file"].startswith("--enable-rebalancing (set by enable-rebalancing in settings.toml): ")


@pytest.mark.parametrize("case", [ACCEPTED, "with tasks", "with others"])
def test_an_option_that_can_keep_its_meaning_is_accepted(said, case):
    assert said[case] is None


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
