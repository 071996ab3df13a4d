"""The manual's commands and programs, run as written against the reference server."""

import os
import re
import shlex
import shutil
import sys

import duckdb
import pandas
import pytest

from tests.support.loading import steady
from tests.support.manual import blocks
from tests.support.process import url_server
from tests.support.reference import STDIO_COMMAND, reference_server
from tests.support.runs import LOCUST, ROOT, run, run_plan, write_plan

EXAMPLE_URL = "https://mcp.example.com/mcp"
# A fleet needs its other half, and tests/fleet runs both. tests/matrix and tests/size run their own.
RUN_ELSEWHERE = {"--master", "--worker", "matrix", "size"}


def commands():
    for _, text in blocks("sh"):
        for line in text.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            if words[:1] in (["loadgen"], ["locust"]) and RUN_ELSEWHERE.isdisjoint(words):
                yield shlex.join(words)


@pytest.fixture(scope="module")
def url():
    with reference_server() as server:
        yield server.url


def prepare_folder(folder, url):
    """The files and programs that the examples take for granted. Returns the environment that finds them."""
    for name in ("python", "npx"):
        (folder / name).write_text(f"#!/bin/sh\nexec {shlex.join(STDIO_COMMAND)}\n")
        (folder / name).chmod(0o755)
    (folder / ".cursor").mkdir()
    write_plan(folder, {"mcpServers": {"github": {"url": url}}}, ".cursor/mcp.json")
    (folder / "locustfiles").symlink_to(ROOT / "locustfiles")
    for name in ("before", "after", "main", "branch"):
        shutil.copytree(ROOT / "tests/fixtures/format-1", folder / "runs" / name)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "HOME": str(folder), "TOKEN": "a-token"}


@pytest.mark.parametrize("command", sorted(set(commands())))
def test_a_command_works(tmp_path, url, command):
    words = [sys.executable, "-m", *shlex.split(command.replace(EXAMPLE_URL, url))]
    env = prepare_folder(tmp_path, url)
    if "serve" in words:
        if "stdio" in words:
            assert run(words, tmp_path).code == 0
        else:
            with url_server([*words, "--port", "0"], cwd=tmp_path) as (_, served):
                assert served.startswith("https:" if "--tls" in words else "http:")
        return
    if "init" not in words:
        write_plan(tmp_path, {"target": url})
    # Preflight shows that the options are right. What load and probes then do has tests of its own.
    if "run" in words or "locust" in words:
        words += ["--headless", "--mcp-check"]
    elif "probe" in words and "--only" not in words:
        words += ["--only", "replies"]
    ended = run(words, tmp_path, env=env)
    assert ended.code == 0, ended.text


def test_the_python_example_makes_its_calls(tmp_path):
    ((_, source),) = blocks("python", "python.md")
    (tmp_path / "example.py").write_text(source)
    ended = run([*LOCUST, "-f", "example.py", "--headless", "--mcp-rate", 40, "-t", "1s"], tmp_path)
    assert ended.code == 0
    assert ended.summary["steps"][0]["ok"] == 40


def test_pandas_and_duckdb_read_the_rows_and_agree_with_the_summary(tmp_path, url, monkeypatch):
    ended = run_plan(tmp_path, steady(url, "echo_bytes", rate=200, duration="2s"), "--mcp-raw")
    latency = ended.summary["steps"][0]["latency_ms"]
    monkeypatch.chdir(ended.folder)
    ((_, query),), ((_, program),) = blocks("sql"), blocks("python", "results.md")
    assert duckdb.sql(query).fetchall() == [(0, "echo_bytes", pytest.approx(latency["p99"], rel=0.006))]
    names = {"pandas": pandas}
    exec(re.sub(r"\n(?=.*\n\Z)", "\np99 = ", program), names)
    assert latency["p95"] * 0.99 <= names["p99"].item() <= latency["max"]
