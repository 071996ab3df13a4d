"""A stdio server as a process: what it prints, how it exits, and what it can reach."""

import hashlib
import os
import shutil
import signal
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import perf_counter

import psutil

from loadgen.client.fast import FastSession
from loadgen.client.negotiation import negotiate
from loadgen.client.session import Session
from loadgen.metrics.meter import Meter
from loadgen.metrics.process_tree import families
from loadgen.probes.server import LIST_TOOLS, ProbeCall, ProbedServer, json_rpc_messages, poll_until
from loadgen.probes.verdict import NotApplicable, NotTested, Verdict
from loadgen.protocol.failure import Failure, excerpt
from loadgen.text import some
from loadgen.transport.stdio.child import Child, child_environment
from loadgen.transport.stdio.transport import StdioTransport
from loadgen.transport.stdio.watchdog import MARK_VARIABLE, signal_all

EXIT_WITHIN_S = 5.0
_ORPHAN_GRACE_S = 1.0
_NAMES_SHOWN = 12


def require_stdio(server: ProbedServer) -> None:
    if not server.target.is_stdio:
        raise NotApplicable("Only for stdio.")


def child_of(session: Session) -> Child:
    assert isinstance(session, FastSession)
    assert isinstance(session.transport, StdioTransport)
    assert session.transport.child
    return session.transport.child


class _ClosableStdio(StdioTransport):
    def end_input(self) -> None:
        self._channel.close_output()

    def unfinished_line(self) -> bytes:
        return self._lines.feed(b"\n")[0]


class _StrictSession(FastSession):
    """Judges each line strictly, where a load run skips what it can."""

    transport: _ClosableStdio
    lines = 0
    noise = 0
    first_noise = b""

    def receive(self, data: bytes, asked_by: int | None) -> bool:
        if data.strip():
            self.lines += 1
            if not json_rpc_messages(data):
                self.noise += 1
                self.first_noise = self.first_noise or data
        return super().receive(data, asked_by)


@contextmanager
def _used_session(server: ProbedServer) -> Iterator[_StrictSession]:
    """A new process that has listed its tools and run one, since much is opened or printed only then."""
    require_stdio(server)
    call, meter = server.default_call, Meter()
    pipes = _ClosableStdio(server.target, meter, set())
    with closing(_StrictSession(server.target, meter, pipes, server.connector.encoders, {})) as session:
        pipes.open(session)
        try:
            negotiate(session, server.route.revision)
            server.result(session, LIST_TOOLS)
        except Failure:
            # Noise with no line break after it spoils the message that follows, which is itself the finding.
            if not session.noise:
                raise
        if call and not session.lost:
            ProbeCall(session, call.request()).outcome(server.deadline_s)
        if session.lost and not session.noise:
            raise session.lost
        yield session


def stdout(server: ProbedServer) -> Verdict:
    with _used_session(server) as session:
        # Output to a pipe is often buffered until the process exits.
        session.transport.end_input()
        poll_until(lambda: session.lost, EXIT_WITHIN_S / 2)
        session.receive(session.transport.unfinished_line(), None)
    if session.noise:
        first = excerpt(session.first_noise)
        return Verdict("fail", f"{session.noise} of {session.lines} lines are not JSON-RPC. The first: {first}")
    called = f", a call to {server.default_call.tool}" if server.default_call else ""
    return Verdict("pass", f"All {session.lines} lines were JSON-RPC, over the start, a listing{called} and the end.")


def shutdown(server: ProbedServer) -> Verdict:
    with _used_session(server) as session:
        child = child_of(session)
        tree = families([child.pid]) | _in_group(child.pid)
        try:
            session.transport.end_input()
            started = perf_counter()
            if (code := child.wait(EXIT_WITHIN_S)) is None:
                return Verdict("fail", f"Still running {EXIT_WITHIN_S:g} s after its input ended.")
            exited = f"Exited {perf_counter() - started:.2f} s after its input ended, with code {code}"
            tree |= _in_group(child.pid)
            poll_until(lambda: not _running_names(tree), _ORPHAN_GRACE_S)
            if orphans := _running_names(tree):
                return Verdict("fail", f"{exited}, but left running: {_listed(orphans)}.")
            return Verdict("info" if code else "pass", f"{exited} and no orphan.")
        finally:
            # Once their parent has gone, closing the session can no longer find those that left its group.
            signal_all([], tree, signal.SIGKILL)


def _in_group(leader: int) -> set[psutil.Process]:
    members = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader:
                members.add(psutil.Process(pid))
    return members


def _running_names(processes: set[psutil.Process]) -> list[str]:
    names = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                names.append(f"{process.name()} (pid {process.pid})")
    return names


def _listed(names: list[str]) -> str:
    return some(sorted(set(names)), _NAMES_SHOWN) or "none"


def executable(server: ProbedServer) -> Verdict:
    require_stdio(server)
    program, *arguments = server.target.command or [""]
    folder = Path(server.target.cwd or "").absolute()
    search = child_environment(server.target.env).get("PATH")
    if not (found := shutil.which(str(folder / program) if "/" in program else program, path=search)):
        raise NotTested(f"{program} was not found on the server's PATH.")
    # An interpreter's hash says little, so the first file among its arguments is taken too.
    scripts = [folder / word for word in arguments if os.path.isfile(folder / word)]  # noqa: PTH113 - never raises
    files = [path.resolve() for path in (Path(found), *scripts[:1])]
    described = "; ".join(f"{path} has SHA-256 {_sha256(path)}" for path in files)
    if writable := [str(path) for path in files if path.stat().st_mode & stat.S_IWOTH]:
        return Verdict("fail", f"Any user may write to {_listed(writable)}. {described}.")
    return Verdict("info", f"{described}.")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _process_tree(session: Session) -> set[psutil.Process]:
    return {each for each in families([child_of(session).pid]) if _running_names({each})}


def variables(server: ProbedServer) -> Verdict:
    require_stdio(server)
    given = {*child_environment(server.target.env), MARK_VARIABLE}
    with server.session() as session:
        names = {name for process in _process_tree(session) for name in process.environ()}
    added = f" A launcher adds {_listed(list(names - given))}." if names - given else ""
    return Verdict("info", f"It inherits {', '.join(sorted(given))}.{added} Another host may pass on more.")


def user(server: ProbedServer) -> Verdict:
    require_stdio(server)
    with server.session() as session:
        users = {(process.username(), process.uids().effective) for process in _process_tree(session)}
    reach = "Its tools can do anything on this machine." if any(uid == 0 for _, uid in users) else ""
    return Verdict("info", f"It runs as {_listed([f'{name} (uid {uid})' for name, uid in users])}. {reach}".strip())


def open_files(server: ProbedServer) -> Verdict:
    with _used_session(server) as session:
        tree = _process_tree(session)
        files = [file.path for process in tree for file in process.open_files()]
        sockets = [each for process in tree for each in process.net_connections("inet")]
    listening = [f"{each.laddr[0]} port {each.laddr[1]}" for each in sockets if each.laddr and not each.raddr]
    connected = [f"{each.raddr[0]} port {each.raddr[1]}" for each in sockets if each.raddr]
    network = f"Listening on: {_listed(listening)}. Connected to: {_listed(connected)}."
    return Verdict("info", f"Files: {_listed(files)}. {network}")
