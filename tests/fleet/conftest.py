import sys
from contextlib import ExitStack

import pytest

from tests.support.loading import free_port
from tests.support.runs import LOCUST, LOCUSTFILE, started, write_plan

KEY = "0123456789abcdef" * 2
LOCUST_MAIN = "import locust.main\nlocust.main.main()"
LOADGEN_RUN = "import sys, loadgen.cli\nsys.argv.insert(1, 'run')\nsys.exit(loadgen.cli.main())"


class Fleet:
    """A master and its workers on loopback, each in a folder of its own."""

    def __init__(self, folder, stack):
        self.port = free_port()
        self._folder, self._stack, self._workers = folder, stack, 0
        self.env = {"LOADGEN_FLEET_KEY": KEY}
        self.master_folder = folder / "master"
        self.master_folder.mkdir()

    def start(self, plan, workers):
        return self.master(plan, workers), [self.worker() for _ in range(workers)]

    def master(self, plan, workers, *arguments, env=None):
        command = [*LOCUST, "-f", LOCUSTFILE, "--headless", "--mcp-plan", write_plan(self.master_folder, plan)]
        command += ["--master", "--master-bind-host", "127.0.0.1", "--master-bind-port", self.port]
        command += ["--expect-workers", workers, *arguments]
        return self._stack.enter_context(started(command, self.master_folder, env=self.env | (env or {})))

    def worker(self, *, env=None, port=None, locustfile=LOCUSTFILE, host=None, prelude="", entry=LOCUST_MAIN):
        """`prelude` is Python that runs before Locust. `host` is the name that the worker goes by."""
        self._workers += 1
        folder = self._folder / f"worker{self._workers}"
        folder.mkdir()
        host = host or folder.name
        program = f"{prelude}\nimport locust, socket\nsocket.gethostname = lambda: {host!r}\n{entry}"
        command = [sys.executable, "-c", program, "-f", locustfile, "--worker"]
        command += ["--master-host", "127.0.0.1", "--master-port", port or self.port]
        return self._stack.enter_context(started(command, folder, env=self.env | {"TMPDIR": str(folder)} | (env or {})))


@pytest.fixture
def fleet(tmp_path):
    with ExitStack() as stack:
        yield Fleet(tmp_path, stack)
