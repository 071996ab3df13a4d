"""An HTTP server as our child: the reference server, or one that the user's command starts."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import gevent
from gevent.event import AsyncResult
from gevent.os import make_nonblocking, nb_read

from loadgen.errors import CannotStart
from loadgen.plan.model import Target
from loadgen.protocol.failure import Failure
from loadgen.transport.channel import close_now
from loadgen.transport.stdio.child import Child, child_environment

SERVE = [sys.executable, "-m", "loadgen", "serve"]
PACKAGE_HOME = str(Path(__file__).parents[2])
START_TIMEOUT_S = 60.0


@contextmanager
def child_server(
    what: str, command: list[str], env: dict[str, str], cwd: str | None
) -> Iterator[tuple[Child, AsyncResult[bytes]]]:
    """The child, and the first thing that it prints. The rest is read and dropped, so that it never blocks."""
    try:
        child = Child(command, env, cwd)
    except Failure as failure:
        raise CannotStart(f"{what} did not start: {failure.detail}") from None
    first_words: AsyncResult[bytes] = AsyncResult()

    def read() -> None:
        make_nonblocking(child.output_fd)
        first_words.set(nb_read(child.output_fd, 4096))
        while nb_read(child.output_fd, 65536):
            gevent.sleep(0)

    reader = gevent.spawn(read)
    try:
        yield child, first_words
    finally:
        child.end(lambda: close_now(child.input_fd))
        reader.kill()
        os.close(child.output_fd)


@contextmanager
def reference_server(*flags: str, tls: bool, env: Mapping[str, str] | None = None) -> Iterator[Target]:
    what = "The reference server"
    with TemporaryDirectory(prefix="mcp-loadgen-") as folder:
        ca_file = str(Path(folder, "ca.pem")) if tls else None
        command = [*SERVE, "--port", "0", "--until-stdin-closes", *flags]
        command += ["--tls", "--ca-out", ca_file] if ca_file else []
        with child_server(what, command, child_environment(dict(env or {})), PACKAGE_HOME) as (child, first_words):
            if not (url := first_words.wait(START_TIMEOUT_S)):
                raise CannotStart(f"{what} did not start: {child.describe_exit()}")
            yield Target(url=url.decode().strip(), ca_file=ca_file, proxy=False, pid=child.pid, transport="auto")
