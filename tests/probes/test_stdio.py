import getpass
import hashlib
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.probes.probing import FAULTY, LONG, TOKENS, WRITING, over_stdio, probe
from tests.support.runs import write_plan


def test_a_sound_server_passes_and_is_described_without_any_value(tmp_path):
    target = {"command": [*FAULTY, "stdio", str(tmp_path), "holding"], "env": {"API_KEY": "${FIRST}"}}
    probed = probe(tmp_path, write_plan(tmp_path, {"target": target}), *WRITING)
    probed.expect("pass", "stdout", "shutdown", "kill", "idempotency")
    probed.expect("info", "executable", "variables", "user", "open-files")
    probed.expect("not_applicable", "origin", "host", "bind", "auth", "resume", "drain", "overlap-across")
    probed.expect("not_tested", "overlap", "cancel", "shared-state")
    evidence = probed.evidence
    for file in (Path(sys.executable), Path(FAULTY[1])):
        assert f"{file.resolve()} has SHA-256 {hashlib.sha256(file.read_bytes()).hexdigest()}" in evidence["executable"]
    assert "API_KEY" in evidence["variables"]
    assert not any(name in evidence["variables"] for name in TOKENS)
    assert getpass.getuser() in evidence["user"]
    assert str(tmp_path.resolve() / "writes") in evidence["open-files"]
    assert "Listening on: 127.0.0.1 port" in evidence["open-files"]
    assert "took effect once" in evidence["kill"]


def test_logs_on_stdout_an_orphan_and_a_repeated_write_fail(tmp_path):
    (tmp_path / "orphans").touch()
    try:
        probed = over_stdio(tmp_path, "json-log orphan redo-at-start", "stdout,shutdown,kill", *WRITING)
        orphans = [int(pid) for pid in (tmp_path / "orphans").read_text().split()]
        probed.expect("fail", "stdout", "shutdown", "kill")
        assert f"(pid {orphans[-1]})" in probed.evidence["shutdown"]
        assert "repeated" in probed.evidence["kill"]
    finally:
        left = []
        for pid in map(int, (tmp_path / "orphans").read_text().split()):
            with suppress(psutil.NoSuchProcess):
                if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                    left.append(pid)
                    process.kill()
    assert not left


def test_last_words_on_stdout_and_an_ignored_cancellation_fail(tmp_path):
    probed = over_stdio(tmp_path, "farewell deaf", "stdout,cancel,open-files", *LONG)
    probed.expect("fail", "stdout", "cancel")
    assert "Goodbye" in probed.evidence["stdout"]
    assert "Listening on: none" in probed.evidence["open-files"]


def test_a_server_that_outstays_its_input_fails(tmp_path):
    over_stdio(tmp_path, "linger", "shutdown").expect("fail", "shutdown")


def test_a_server_that_cannot_start_after_a_kill_or_that_anyone_can_rewrite_fails(tmp_path):
    script = tmp_path / "server.sh"
    script.write_text(f"#!/bin/sh\nexec {' '.join(FAULTY)} stdio {tmp_path} stale-lock\n")
    script.chmod(0o777)
    probed = probe(tmp_path, "--mcp-stdio", "./server.sh", "--only", "kill,executable")
    probed.expect("fail", "kill", "executable")
    assert "holds the lock" in probed.evidence["kill"]
