"""Running the product as a user does, in a process of its own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.busy_machine import note_run

ROOT = Path(__file__).parents[2]
LOADGEN = [sys.executable, "-m", "loadgen"]
LOCUST = [sys.executable, "-m", "locust"]
LOCUSTFILE = str(ROOT / "locustfiles" / "mcp.py")
TIMEOUT_S = 200


@dataclass
class Ended:
    code: int
    out: str
    err: str
    folder: Path

    @property
    def summary(self):
        """Reading it also checks that its counts add up."""
        assert (self.folder / "summary.json").exists(), self.text
        summary = json.loads((self.folder / "summary.json").read_text())
        for counts in (summary["totals"], *summary["steps"]):
            assert counts["offered"] == counts["sent"] + counts["dropped"]
            assert counts["sent"] == counts["ok"] + counts["failed"] + counts["timed_out"] + counts["cancelled"]
            assert sum(counts["errors"].values()) == counts["failed"] + counts["timed_out"]
        return summary

    @property
    def text(self):
        """All that it printed, with line wrapping undone."""
        return " ".join((self.out + self.err).split())


class Running:
    def __init__(self, command, cwd, env, name):
        self.folder = cwd / name
        self._logs = cwd / f"{name}.out", cwd / f"{name}.err"
        # Tests run side by side, so none may take the default metrics port or heed the machine's proxies.
        inherited = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        env = inherited | {"LOCUST_MCP_METRICS": "off", "LOCUST_MCP_OUT": str(self.folder)} | (env or {})
        env = {key: value for key, value in env.items() if value is not None}
        with self._logs[0].open("w") as out, self._logs[1].open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                process_group=0,
            )

    @property
    def out(self):
        return self._logs[0].read_text()

    def wait(self, timeout_s=TIMEOUT_S):
        code = self.process.wait(timeout_s)
        ended = Ended(code, self.out, self._logs[1].read_text(), self.folder)
        note_run(ended)
        assert "Traceback" not in ended.text, ended.out + ended.err
        return ended


@contextmanager
def started(command, cwd, *, env=None, name="results"):
    """Results go to `cwd / name`. A variable set to None in `env` is removed."""
    running = Running(command, cwd, env, name)
    try:
        yield running
    finally:
        if running.process.poll() is None:
            running.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                running.process.wait(30)
            running.process.kill()
            running.process.wait()


def run(command, cwd, **how):
    with started(command, cwd, **how) as running:
        return running.wait()


def loadgen(cwd, *arguments, **how):
    return run([*LOADGEN, *arguments], cwd, **how)


def write_plan(cwd, plan, name="plan.yaml"):
    (cwd / name).write_text(json.dumps(plan))
    return cwd / name


def run_plan(cwd, plan, *arguments, **how):
    return loadgen(cwd, "run", write_plan(cwd, plan), *arguments, **how)
