"""The coordinator's view of its workers: who is there, who has answered, and who has been lost."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

from gevent.event import Event

from loadgen import __version__, messages
from loadgen.errors import CannotStart
from loadgen.messages import Answer, Order, Shard
from loadgen.metrics.worker_report import WorkerReport
from loadgen.text import printable

LOCAL = "local"
"""The id of the only worker of a single process."""
_TICK_S = 0.1
# Silence is counted in our own ticks, not in seconds, so that a master that was frozen declares no worker lost.
_SILENT_TICKS_IN_A_STEP = 50
_SILENT_TICKS_OTHERWISE = 300
_HELLO_TIMEOUT_S = 10.0
_FINISH_TIMEOUT_S = 25.0


class RunInterrupted(Exception):
    """The run was stopped from outside. The message says how."""


class InvalidRun(Exception):
    """The run cannot give a valid measurement. The message says why."""


class WorkerLink(NamedTuple):
    """What the coordinator needs of Locust."""

    worker_ids: Callable[[], list[str]]
    """Of those now connected."""
    send: Callable[[str, bytes, str], None]
    """Takes a message's type, its data and a worker's id."""
    stop_timeout_s: float = 0.0


@dataclass(eq=False)
class WorkerState:
    id: str
    name: str
    answer: Answer | None = None
    sent: int = -1
    """The last step whose window has ended."""
    settled: set[int] = field(default_factory=set)
    out_of_data: str | None = None
    spawned: bool = False
    users_stopped: int = 0
    finished: bool = False
    silent_ticks: int = 0


class Fleet:
    def __init__(
        self,
        link: WorkerLink,
        on_report: Callable[[WorkerState, WorkerReport], None],
        say: Callable[[str], None],
        on_lost: Callable[[WorkerState], None],
        warnings: list[str],
    ) -> None:
        self.members: list[WorkerState] = []
        self.lost: list[WorkerState] = []
        self.interruption: str | None = None
        self.stop_asked: str | None = None
        self.failure: str | None = None
        self.in_step = False
        self._link, self._on_report, self._say, self._on_lost, self._warnings = link, on_report, say, on_lost, warnings
        self._versions: dict[str, str] = {}
        self._by_id: dict[str, WorkerState] = {}
        self._under_way = False
        self._changed = Event()
        self._ticked_at = 0.0

    def shards(self) -> list[tuple[WorkerState, Shard]]:
        return [(member, Shard(index, len(self.members))) for index, member in enumerate(self.members)]

    def hello(self, worker_id: str, version: str) -> None:
        if self._under_way and worker_id not in self._versions:
            self._warn_of_late_joiner(worker_id, version)
        self._versions[worker_id] = version
        self._changed.set()

    def _warn_of_late_joiner(self, worker_id: str, version: str) -> None:
        other = "" if version == __version__ else f" and runs mcp-loadgen {printable(version, 40)}"
        self._warnings.append(f"Worker {_host(worker_id)} joined after the run began{other}, so it was not used.")
        # Whoever started it should not learn this only at the end of a long run.
        logging.getLogger(__name__).warning(self._warnings[-1])

    def gather(self) -> None:
        """The workers that are connected now make up the fleet."""
        expected = self._link.worker_ids()
        self.wait(lambda: self._versions.keys() >= set(expected), _HELLO_TIMEOUT_S)
        for number, worker_id in enumerate(sorted(expected)):
            name = LOCAL if worker_id == LOCAL else f"{_host(worker_id)}#{number}"
            if (version := self._versions.get(worker_id)) is None:
                raise CannotStart(f"Worker {name} did not answer. It is gone, or its locustfile lacks mcp-loadgen.")
            if version != __version__:
                runs = f"mcp-loadgen {printable(version, 40)}"
                raise CannotStart(f"Worker {name} runs {runs}, but the master runs {__version__}. Use one version.")
            self.members.append(WorkerState(worker_id, name))
        self._by_id = {member.id: member for member in self.members}
        self._under_way = True
        for worker_id in sorted(self._versions.keys() - self._by_id.keys()):
            self._warn_of_late_joiner(worker_id, self._versions[worker_id])

    def take(self, worker_id: str, data: bytes) -> None:
        if (member := self._by_id.get(worker_id)) is None:
            return
        member.silent_ticks = 0
        try:
            self._on_reply(member, messages.unpack_reply(data))
        except Exception as error:
            # Locust would log it and carry on, with the worker's figures lost.
            logging.getLogger(__name__).exception("A worker's message could not be processed")
            self.failure = self.failure or f"mcp-loadgen itself failed: {error!r}"
            self._changed.set()

    def _on_reply(self, member: WorkerState, reply: messages.Reply) -> None:
        match reply:
            case WorkerReport():
                self._on_report(member, reply)
                return
            case messages.Sent():
                member.sent, member.out_of_data = reply.number, reply.out_of_data
            case messages.Settled():
                member.settled.add(reply.number)
            case messages.PreflightProgress():
                self._say(reply.line)
            case messages.Spawned():
                member.spawned = True
            case messages.UsersStopped():
                member.users_stopped = reply.users
            case messages.StopAsked():
                self.stop_asked = self.stop_asked or reply.reason
            case messages.Failed():
                self.failure = self.failure or self._prefix(member) + reply.reason
            case messages.Finished():
                member.finished = True
            case _:
                member.answer = reply
        self._changed.set()

    def _prefix(self, member: WorkerState) -> str:
        return f"On worker {member.name}: " if len(self._by_id) > 1 else ""

    def send(self, member: WorkerState, order: Order) -> None:
        self._link.send(messages.ORDER, messages.pack(order), member.id)

    def broadcast(self, order: Order) -> None:
        for member in self.members:
            self.send(member, order)

    def ask(self, orders: Mapping[WorkerState, Order], on_spawned: Callable[[], None] | None = None) -> list[Answer]:
        """The answers of those that are not lost meanwhile. Raises CannotStart if one refuses."""
        for member, order in orders.items():
            member.answer, member.spawned = None, False
            self.send(member, order)
        if on_spawned:
            self.wait(lambda: all(member.spawned or member.answer or member in self.lost for member in orders))
            on_spawned()
        self.wait(lambda: all(member.answer or member in self.lost for member in orders))
        for member in orders:
            if isinstance(member.answer, messages.Refused):
                raise CannotStart((self._prefix(member) if len(orders) > 1 else "") + member.answer.reason)
        return [member.answer for member in orders if member.answer]

    def interrupt(self, how: str) -> None:
        self.interruption = self.interruption or how
        self._changed.set()

    def wait(self, done: Callable[[], bool], timeout_s: float = float("inf")) -> bool:
        """Raises RunInterrupted, and InvalidRun."""
        give_up = perf_counter() + timeout_s
        while True:
            self._changed.clear()
            if self.interruption:
                raise RunInterrupted(self.interruption)
            if self.failure:
                raise InvalidRun(self.failure)
            self._find_lost()
            if done():
                return True
            if perf_counter() >= give_up:
                return False
            self._changed.wait(_TICK_S)

    def _find_lost(self, *, leaving_is_loss: bool = True) -> None:
        ticked = perf_counter() - self._ticked_at >= _TICK_S
        if ticked:
            self._ticked_at = perf_counter()
        patience = _SILENT_TICKS_IN_A_STEP if self.in_step else _SILENT_TICKS_OTHERWISE
        for member in list(self.members):
            member.silent_ticks += ticked and not member.finished
            if (member.finished and leaving_is_loss) or member.silent_ticks > patience:
                self.members.remove(member)
                self.lost.append(member)
                self._on_lost(member)
                if not member.finished:
                    # It may only be cut off for now, and must not go on sending a load that nobody counts.
                    self.send(member, messages.Finish())

    def finish(self) -> None:
        """Collect every worker's last figures."""
        self.in_step, self._under_way = True, False
        self.broadcast(messages.Finish())
        give_up = perf_counter() + _FINISH_TIMEOUT_S + self._link.stop_timeout_s
        while perf_counter() < give_up and not all(member.finished for member in self.members):
            self._changed.wait(_TICK_S)
            self._changed.clear()
            self._find_lost(leaving_is_loss=False)


def _host(worker_id: str) -> str:
    return printable(worker_id.rpartition("_")[0] or worker_id, 64)
