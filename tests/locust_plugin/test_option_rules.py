"""Each of Locust's options keeps its meaning, or is refused by name before the run."""

import json
import socket
import sys

import pytest

from tests.support.runs import run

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
