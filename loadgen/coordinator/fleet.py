"""The coordinator's view of its workers: who is there, who has answered, and who has been lost."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

from gevent.event import Event
from locust.runners import MasterRunner, Runner

from loadgen import __version__, messages
from loadgen.errors import CannotStart
from loadgen.messages import (
    Checked,
    Done,
    Failed,
    Finish,
    Finished,
    Order,
    Progress,
    Refused,
    Sent,
    Settled,
    Spawned,
    StopAsked,
    UsersStopped,
)
from loadgen.metrics.worker_report import WorkerReport
from loadgen.text import printable

_TICK_S = 0.1
# Silence is counted in ticks of our own, so that a master which was itself held up blames nobody.
_SILENT_TICKS_IN_A_STEP = 50
_SILENT_TICKS_OTHERWISE = 300
_HELLO_TIMEOUT_S = 10.0
_FINISH_TIMEOUT_S = 25.0


class Interrupted(Exception):
    """The run was stopped from outside. The message says how."""


class Invalid(Exception):
    """The run cannot give a valid measurement. The message says why."""


@dataclass(eq=False)
class Member:
    id: str
    name: str
    answer: Checked | Done | Refused | None = None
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
        self, runner: Runner, on_report: Callable[[str, WorkerReport], None], say: Callable[[str], None]
    ) -> None:
        self.members: list[Member] = []
        self.lost: list[Member] = []
        self.warnings: list[str] = []
        self.interruption: str | None = None
        self.stop_asked: str | None = None
        self.failure: str | None = None
        self.in_step = False
        self._runner = runner
        self._on_report, self._say = on_report, say
        self._versions: dict[str, str] = {}
        self._by_id: dict[str, Member] = {}
        self._under_way = False
        self._news = Event()
        self._ticked_at = 0.0

    def _connected(self) -> list[str]:
        runner = self._runner
        if not isinstance(runner, MasterRunner):
            return ["local"]
        return [each.id for each in runner.clients.ready + runner.clients.spawning + runner.clients.running]

    def hello(self, worker_id: str, version: str) -> None:
        if self._under_way and worker_id not in self._versions:
            self._name_late_joiner(worker_id, version)
        self._versions[worker_id] = version
        self._news.set()

    def _name_late_joiner(self, worker_id: str, version: str) -> None:
        other = "" if version == __version__ else f" and runs mcp-loadgen {printable(version, 40)}"
        self.warnings.append(f"Worker {_host(worker_id)} joined after the run began{other}, so it was not used.")
        # Whoever started it should not learn this only at the end of a long run.
        logging.getLogger(__name__).warning(self.warnings[-1])

    def gather(self) -> None:
        """The workers that are connected now make up the fleet."""
        expected = self._connected()
        self.wait(lambda: self._versions.keys() >= set(expected), _HELLO_TIMEOUT_S)
        for number, worker_id in enumerate(sorted(expected)):
            name = f"{_host(worker_id)}#{number}" if isinstance(self._runner, MasterRunner) else worker_id
            if (version := self._versions.get(worker_id)) is None:
                raise CannotStart(f"Worker {name} did not answer. It is gone, or its locustfile lacks mcp-loadgen.")
            if version != __version__:
                runs = f"mcp-loadgen {printable(version, 40)}"
                raise CannotStart(f"Worker {name} runs {runs}, but the master runs {__version__}. Use one version.")
            self.members.append(Member(worker_id, name))
        self._by_id = {member.id: member for member in self.members}
        self._under_way = True
        for worker_id in sorted(self._versions.keys() - self._by_id.keys()):
            self._name_late_joiner(worker_id, self._versions[worker_id])

    def take(self, worker_id: str, data: bytes) -> None:
        if (member := self._by_id.get(worker_id)) is None:
            return
        member.silent_ticks = 0
        try:
            self._take(member, messages.unpack_reply(data))
        except Exception as error:
            # Locust would log it and carry on, with the worker's figures lost.
            logging.getLogger(__name__).exception("A worker's message could not be taken in")
            self.failure = self.failure or f"mcp-loadgen itself failed: {error!r}"
            self._news.set()

    def _take(self, member: Member, reply: messages.Reply) -> None:
        match reply:
            case WorkerReport():
                self._on_report(member.name, reply)
                return
            case Sent():
                member.sent, member.out_of_data = reply.number, reply.out_of_data
            case Settled():
                member.settled.add(reply.number)
            case Progress():
                self._say(reply.line)
            case Spawned():
                member.spawned = True
            case UsersStopped():
                member.users_stopped = reply.users
            case StopAsked():
                self.stop_asked = self.stop_asked or reply.reason
            case Failed():
                self.failure = self.failure or self._naming(member) + reply.reason
            case Finished():
                member.finished = True
            case _:
                member.answer = reply
        self._news.set()

    def _naming(self, member: Member) -> str:
        return f"On worker {member.name}: " if len(self._by_id) > 1 else ""

    def tell(self, member: Member, order: Order) -> None:
        self._runner.send_message(messages.ORDER, messages.pack(order), member.id)

    def tell_all(self, order: Order) -> None:
        for member in self.members:
            self.tell(member, order)

    def ask(self, orders: dict[Member, Order], on_spawned: Callable[[], None] | None = None) -> list[Checked | Done]:
        """The answers of those that are not lost meanwhile. Raises CannotStart if one refuses."""
        for member, order in orders.items():
            member.answer, member.spawned = None, False
            self.tell(member, order)
        if on_spawned:
            self.wait(lambda: all(member.spawned or member.answer or member in self.lost for member in orders))
            on_spawned()
        self.wait(lambda: all(member.answer or member in self.lost for member in orders))
        answers = []
        for member in orders:
            if isinstance(member.answer, Refused):
                where = self._naming(member) if len(orders) > 1 else ""
                raise CannotStart(where + member.answer.reason)
            if member.answer:
                answers.append(member.answer)
        return answers

    def interrupt(self, how: str) -> None:
        self.interruption = self.interruption or how
        self._news.set()

    def wait(self, done: Callable[[], bool], timeout_s: float = float("inf")) -> bool:
        """Raises Interrupted, and Invalid."""
        give_up = perf_counter() + timeout_s
        while True:
            self._news.clear()
            if self.interruption:
                raise Interrupted(self.interruption)
            if self.failure:
                raise Invalid(self.failure)
            self._call_the_roll()
            if done():
                return True
            if perf_counter() >= give_up:
                return False
            self._news.wait(_TICK_S)

    def _call_the_roll(self, *, leaving_is_loss: bool = True) -> None:
        ticked = perf_counter() - self._ticked_at >= _TICK_S
        if ticked:
            self._ticked_at = perf_counter()
        patience = _SILENT_TICKS_IN_A_STEP if self.in_step else _SILENT_TICKS_OTHERWISE
        for member in list(self.members):
            member.silent_ticks += ticked and not member.finished
            if (member.finished and leaving_is_loss) or member.silent_ticks > patience:
                self.members.remove(member)
                self.lost.append(member)
                if not member.finished:
                    # It may only be cut off for now, and must not go on sending a load that nobody counts.
                    self.tell(member, Finish())

    def finish(self) -> None:
        """Collect every worker's last figures."""
        self.in_step, self._under_way = True, False
        self.tell_all(Finish())
        give_up = perf_counter() + _FINISH_TIMEOUT_S + (self._runner.environment.stop_timeout or 0)
        while perf_counter() < give_up and not all(member.finished for member in self.members):
            self._news.wait(_TICK_S)
            self._news.clear()
            self._call_the_roll(leaving_is_loss=False)


def _host(worker_id: str) -> str:
    return printable(worker_id.rpartition("_")[0] or worker_id, 64)
