"""A secret is planted in every part of a plan, the server echoes each request whole, and every output is searched."""

import gzip
import json
from contextlib import suppress

import httpx
import pytest

from tests.servers.scripted import scripted
from tests.support.loading import free_port
from tests.support.process import wait_for
from tests.support.runs import LOCUST, LOCUSTFILE, loadgen, run, started, write_plan

# Every secret starts so. Most read as words, and so only their place gives them away.
MARK = "planted"
KEY = f"{MARK}Ab3dE-fGh7_iJkL9mN-oPq2rS_tUv4wX"
ARGUMENTS = {"api_key": f"{MARK}-argument", "deep": [{"password": f"{MARK}-nested", "note": KEY}], "q": "readable"}
RESOURCE = f"db://me:{MARK}-login@orders/recent?token={MARK}-query"
LABEL = f"deploy_token={MARK}-label"


def echoing(ask):
    """Answers a call's first try with all that it was sent, and later ones with the same in an error."""
    seen = ask.seen
    said = f"{ask.path} {ask.headers['X-Key']} {seen.body.decode()}"
    if seen.method == "initialize":
        capabilities = {"tools": {}, "resources": {"subscribe": True}}
        about = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": {"name": ask.path}}
        return ask.reply(ask.envelope(result=about))
    if seen.tool == "login":
        return ask.reply(ask.envelope(result={"content": [], "structuredContent": {"token": f"{MARK}-saved"}}))
    if seen.method not in ("tools/call", "resources/read"):
        return False
    if ask.server.is_failing or (seen.tool or seen.method) in ask.server.answered:
        return ask.reply(ask.envelope(error={"code": 1, "message": said}))
    ask.server.answered.add(seen.tool or seen.method)
    blocks = [{"type": "text", "uri": "db://orders", "text": said}]
    return ask.reply(ask.envelope(result={"content" if seen.tool else "contents": blocks}))


@pytest.fixture
def server():
    tools = dict.fromkeys(("search", "rows", "login", "use", "logout"))
    with scripted(tools, gate=echoing, mode="without sessions") as server:
        server.answered, server.is_failing = set(), False
        yield server


@pytest.fixture
def plan(server, tmp_path):
    rows = (f"user{row},{MARK}-cell{row},{MARK}-pass{row}" for row in range(200))
    (tmp_path / "users.csv").write_text("\n".join(["name,key,password", *rows]))
    return {
        "target": {
            "url": f"{server.origin}/{KEY}/mcp",
            "protocol": "2025-11-25",
            "headers": {"X-Key": f"{MARK}-header"},
            "answers": {"elicitation": {"password": f"{MARK}-answer"}},
        },
        "data": {"users": "users.csv"},
        "workload": [
            {"tool": "search", "args": ARGUMENTS, "expect": {"contains": KEY}},
            {
                "tool": "rows",
                "args": {"access_token": "{{ users.key }}", "who": "{{ users.name }}:{{ users.password }}"},
            },
            {"resource": RESOURCE},
            {
                "flow": "visit",
                "steps": [
                    {"tool": "login", "args": {}, "save": {"token": "structuredContent.token"}},
                    {"tool": "use", "args": {"ticket": "{{ token }}"}},
                ],
                "finally": [{"tool": "logout", "args": {"secret": f"{MARK}-finally"}}],
            },
        ],
        "subscribe": [f"db://orders/{KEY}"],
        "labels": {"database": f"postgres://me:{MARK}-note@db/orders"},
        "load": {"rate": 40, "sessions": 2, "duration": "1s", "warmup": "0s"},
    }


def emitted(cwd):
    """All that the commands wrote or printed, by file."""
    inputs = {cwd / name for name in ("plan.yaml", "users.csv", "tasks.py")}
    files = {path for path in cwd.rglob("*") if path.is_file() and path.suffix != ".pyc"} - inputs
    return {
        str(path.relative_to(cwd)): (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode()
        for path in files
    }


def assert_no_secret(outputs):
    leaks = {name: text[max(0, text.index(MARK) - 200) :][:300] for name, text in outputs.items() if MARK in text}
    assert not leaks, json.dumps(leaks, indent=1)
    assert any("***" in text for text in outputs.values()), outputs


def test_no_output_of_a_run_holds_a_secret(tmp_path, plan):
    web, metrics = free_port(), free_port()
    options = ["--mcp-plan", write_plan(tmp_path, plan), "--mcp-label", LABEL, "--mcp-raw", "--mcp-metrics", metrics]
    options += ["--autostart", "--web-port", web, "--csv", "stats", "--html", "locust.html", "--loglevel", "DEBUG"]
    pages = ("/", "/stats/requests", "/stats/report", "/stats/failures/csv", "/exceptions", "/logs", "/tasks")

    def has_ended():
        with suppress(FileNotFoundError):
            return json.loads((running.folder / "summary.json").read_text())["status"] != "running"

    with started([*LOCUST, "-f", LOCUSTFILE, *options], tmp_path) as running, httpx.Client(trust_env=False) as client:
        wait_for(lambda: has_ended() or running.process.poll() is not None, 60)
        served = {page: client.get(f"http://127.0.0.1:{web}{page}").text for page in pages}
        served["metrics"] = client.get(f"http://127.0.0.1:{metrics}/metrics").text
        running.process.terminate()
        summary = running.wait().summary
    loadgen(tmp_path, "compare", "results", "results", name="compared")
    outputs = emitted(tmp_path) | served
    assert_no_secret(outputs)
    label = "db://***@orders/recent?token=***"
    assert {group["name"] for group in summary["error_groups"]} == {"search", "rows", label, "use", "logout"}
    for name in ("metrics", "/stats/requests", "stats_failures.csv", "results/report.html", "results/summary.json"):
        assert label in outputs[name], name
    assert summary["plan"]["workload"][0]["args"]["q"] == "readable"
    assert "search" in outputs["compared.out"]


@pytest.mark.parametrize("is_failing", [False, True], ids=["samples", "refusal"])
def test_preflight_shows_no_secret(tmp_path, server, plan, is_failing):
    server.is_failing = is_failing
    ended = loadgen(tmp_path, "run", write_plan(tmp_path, plan), "--mcp-check")
    assert_no_secret(emitted(tmp_path))
    assert ended.code == 2 * is_failing, ended.text
    assert "readable" in ended.text or is_failing


TASKS = f"""
from locust import constant, task
from loadgen import McpUser

class Visitor(McpUser):
    wait_time = constant(0.1)

    @task
    def search(self):
        self.mcp.call_tool("search", {ARGUMENTS!r})

    @task
    def read(self):
        self.mcp.read_resource({RESOURCE!r})

    @task
    def crash(self):
        raise ValueError("cannot use {RESOURCE}")
"""


def test_python_tasks_show_no_secret(tmp_path, plan):
    (tmp_path / "tasks.py").write_text(TASKS)
    options = ["-H", plan["target"]["url"], "-u", 8, "-t", "1s", "--csv", "stats", "--html", "locust.html"]
    ended = run([*LOCUST, "--headless", "-f", "tasks.py", *options], tmp_path)
    assert_no_secret(emitted(tmp_path))
    assert {"search", "db://***@orders/recent?token=***"} < {group["name"] for group in ended.summary["error_groups"]}


def test_a_probe_shows_no_secret(tmp_path, plan):
    options = ["--mcp-tool", "search", "--mcp-args", json.dumps(ARGUMENTS), "--mcp-label", LABEL]
    options += ["--slow-tool", f'use {{"token": "{MARK}-slow"}}', "--only", "overlap,replies", "--mcp-out", "results"]
    loadgen(tmp_path, "probe", plan["target"]["url"], *options)
    outputs = emitted(tmp_path)
    assert_no_secret(outputs)
    assert "readable" in outputs["results/summary.json"]


def test_a_matrix_shows_no_secret(tmp_path, plan):
    manifest = {"targets": {"mine": plan["target"]}, "workload": plan["workload"][0:3:2], "labels": plan["labels"]}
    manifest |= {"calls_per_case": 4, "warmup_calls": 0, "rounds": 1, "cold_trials": 1, "probes": False}
    manifest["protocol"] = "2025-11-25"
    loadgen(tmp_path, "matrix", write_plan(tmp_path, manifest), "--mcp-label", LABEL)
    outputs = emitted(tmp_path)
    assert_no_secret(outputs)
    assert "readable" in outputs["results/summary.json"]


def test_a_starter_plan_holds_no_secret(tmp_path, plan):
    ended = loadgen(tmp_path, "init", plan["target"]["url"], "--mcp-header", f"X-Key: {MARK}-header", "-o", "new.yaml")
    assert ended.code == 0, ended.text
    assert MARK not in ended.text + (tmp_path / "new.yaml").read_text()
