"""The server being probed, and what every probe needs to know of it."""

import ssl
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from time import perf_counter
from timeit import repeat
from typing import Any

from gevent.event import AsyncResult
from msgspec.structs import replace

from loadgen.client.connector import Connector
from loadgen.client.session import Call, Outcome, Session
from loadgen.metrics.meter import Meter
from loadgen.plan.model import Entry, Plan
from loadgen.probes.options import CountingTool, ProbeOptions, ToolCall, with_reference_tools, with_result_checks
from loadgen.probes.verdict import Blocked, NotApplicable, NotTested
from loadgen.protocol.catalog import hinted
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import UNDECODABLE, Message, decode
from loadgen.protocol.request import Json, Request
from loadgen.protocol.revision import HANDSHAKE_REVISIONS, STATELESS_REVISION
from loadgen.transport.http.trust import tls_context
from loadgen.worker.context import WorkerContext, wait_until
from loadgen.worker.preflight import preflight
from loadgen.workload.headers import session_headers
from loadgen.workload.preflight.mistakes import catalog_mistakes, check_templates, refuse
from loadgen.workload.requests import RequestBuilder
from loadgen.workload.results.content import value_at
from loadgen.workload.tables import read_tables, reserve_for_preflight
from loadgen.workload.template.sources import ValueSources
from loadgen.workload.tools import needs_task, reason_to_avoid
from loadgen.workload.values import parse_path

LIST_TOOLS = Request("tools/list")
_TOOLS_TRIED = 3
poll_until = partial(wait_until, poll_s=0.02)
"""A condition may call the server, so it is not tried often."""


class ProbeCall:
    """A call under way."""

    def __init__(self, session: Session, request: Request) -> None:
        if session.lost:
            raise session.lost
        self.took_s: float | None = None
        self._session = session
        self._outcome: AsyncResult[Outcome] = AsyncResult()
        self.call = Call(request, self._end)
        session.start(self.call)

    def _end(self, _: Call, outcome: Outcome) -> None:
        self.took_s = self.age_s
        self._outcome.set(outcome)

    @property
    def age_s(self) -> float:
        return perf_counter() - self.call.sent

    def abandon(self) -> None:
        self._session.cancel(self.call)

    def outcome(self, timeout_s: float) -> Outcome:
        """The timeout counts from when the call was sent."""
        if (outcome := self._outcome.wait(max(0.0, timeout_s - self.age_s))) is None:
            self.abandon()
            return Failure(Kind.TIMEOUT, f"no answer to {self.call.request.method} within {timeout_s:.3g} s")
        return outcome


def json_rpc_messages(data: bytes) -> list[Message]:
    """Empty unless all of it is JSON-RPC 2.0."""
    try:
        decoded = decode(data)
    except UNDECODABLE:
        return []
    messages = decoded if isinstance(decoded, list) else [decoded]
    return messages if all(message.jsonrpc == "2.0" for message in messages) else []


class ProbedServer:
    def __init__(self, plan: Plan, options: ProbeOptions, *, ours: bool = False) -> None:
        """Runs preflight, without trying the workload. Raises CannotStart."""
        self._plan = plan = plan.model_copy(update={"target": plan.target.model_copy(update={"client": "fast"})})
        self.deadline_s = plan.load.deadline
        self._durations_s: dict[str, float] = {}
        tables = read_tables(plan)
        check_templates(plan, tables)
        self._tables = reserve_for_preflight(plan, tables)[0]
        with ExitStack() as stack:
            context = stack.enter_context(closing(WorkerContext()))
            self.redact, self.safe = context.redact, context.safe
            checked, session, connector = preflight(context, plan, self._tables, try_workload=False)
            session.close()
            connector.close()
            self.route, self.catalog = checked.route, checked.catalog
            self.warnings, self.environment = checked.warnings, checked.environment
            # Probes compare requests that differ in one thing, so templated headers keep one value.
            headers = session_headers(connector.target.headers, self._tables, "probe")()
            self.target = connector.target.model_copy(update={"headers": connector.target.headers | headers})
            self._first_origin = connector.origin
            self.connector = stack.enter_context(closing(self._new_connector()))
            for secret in filter(None, (options.other_user_token, options.other_audience_token, *headers.values())):
                self.redact.add(secret)
            for call in options.calls:
                self.redact.add_arguments(call.params)
            named = [Entry(tool=call.tool) for call in options.calls] + plan.workload * options.named_workload
            mistakes = [mistake for entry in named for mistake in catalog_mistakes(entry, self.catalog)]
            refuse([f"Cannot probe: {self.safe(mistake)}" for mistake in mistakes])
            self.options = with_result_checks(with_reference_tools(options, self.catalog, ours=ours), self.catalog)
            self.close = stack.pop_all().close

    def _new_connector(self, **changes: Any) -> Connector:
        connector = Connector(self.target.model_copy(update=changes), Meter(), self.redact.add)
        connector.learn(self.route, self.catalog)
        if connector.origin and self._first_origin:
            # A foreign Host must not change the TLS handshake too.
            connector.origin.dialer.server_name = self._first_origin.dialer.server_name
        return connector

    @contextmanager
    def session(self, revision: str | None = None) -> Iterator[Session]:
        with closing(self.connector.open(replace(self.route, revision=revision or self.route.revision), 0)) as opened:
            yield opened

    def result(self, session: Session, request: Request) -> Json:
        """Raises Failure."""
        if isinstance(outcome := ProbeCall(session, request).outcome(self.deadline_s), Failure):
            raise outcome
        return outcome

    def try_client(self, **changes: Any) -> Failure | None:
        """The failure, if any, of a new client with these changes that opens a session, lists and calls."""
        if self.target.oauth:
            changes = {"oauth": None, "tokens": [self.connector.credential(0).token]} | changes
        with closing(self._new_connector(**changes)) as connector:
            requests = [LIST_TOOLS, *([self.read_only_call.request()] if self.read_only_call else [])]
            try:
                with closing(connector.open(self.route, 0)) as session:
                    for request in requests:
                        self.result(session, request)
            except Failure as failure:
                return failure
        return None

    def require_control_served(self) -> None:
        """A refusal is evidence only beside a request that differs in nothing else, and is served."""
        if failure := self.try_client():
            raise Blocked(f"An ordinary request fails too, so a refusal would prove nothing: {failure}")

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return tls_context(self.target)

    @cached_property
    def revisions(self) -> list[str]:
        """One for each era that the server speaks and the plan allows, the handshake era first."""
        if self.route.revision == STATELESS_REVISION and self.target.protocol == "auto":
            try:
                with self.session(HANDSHAKE_REVISIONS[-1]) as session:
                    return [session.revision, STATELESS_REVISION]
            except Failure as failure:
                if failure.kind != Kind.JSONRPC_ERROR and failure.status not in (400, 404, 405):
                    raise
        return [self.route.revision]

    @property
    def handshake_revision(self) -> str:
        if self.revisions[0] == STATELESS_REVISION:
            raise NotApplicable(f"MCP {STATELESS_REVISION} has neither sessions nor resuming.")
        return self.revisions[0]

    @cached_property
    def default_call(self) -> ToolCall | None:
        """The tool that was named; or else a read-only one that works, from the plan if that lists any."""
        named = self.options.named_workload
        entries = self._plan.workload or [
            Entry(tool=tool["name"]) for tool in self.catalog.tools if tool["name"] and not reason_to_avoid(tool)
        ]
        entries = [entry for entry in entries if entry.tool and (named or self._is_plain_read(entry.tool))]
        sources = ValueSources(self._tables, run_id=uuid.uuid4().hex)
        requests = [RequestBuilder(entry, self.catalog, sources, {}).maker()() for entry in entries[:_TOOLS_TRIED]]
        calls = [ToolCall(request.params["name"], request.params["arguments"], request.check) for request in requests]
        for call in calls:
            self.redact.add_arguments(call.params)
        if named or not calls:
            return next(iter(calls), None)
        failures = []
        with self.session() as session:
            for call in calls:
                if not isinstance(outcome := ProbeCall(session, call.request()).outcome(self.deadline_s), Failure):
                    return call
                failures.append(f"{call.tool} ({self.safe(str(outcome), 160)})")
        self.warnings.append(f"No tool worked, so the probes make no call: {', '.join(failures)}. Try --mcp-tool.")
        return None

    @property
    def read_only_call(self) -> ToolCall | None:
        """A call to make where any would do."""
        return self.default_call if self.default_call and self._is_plain_read(self.default_call.tool) else None

    def _is_plain_read(self, name: str) -> bool:
        tool = self.catalog.tool(name) or {}
        return hinted(tool, "readOnlyHint") and not needs_task(tool)

    def work_s(self, call: ToolCall) -> float:
        """How long the server works on one call alone: the quicker of two, less the time of a listing."""
        if (key := repr(call)) not in self._durations_s:
            with self.session() as session:
                call_s, listing_s = (
                    min(repeat(partial(self.result, session, request), "gc.enable()", repeat=2, number=1))
                    for request in (call.request(), LIST_TOOLS)
                )
            self._durations_s[key] = max(0.0, call_s - listing_s)
        return self._durations_s[key]

    def slow_call(self, call: ToolCall | None, least_s: float, option: str = "--slow-tool") -> tuple[ToolCall, float]:
        """That tool, or else the default one, and how long it works. Raises NotTested if that is too short."""
        advice = f"Name a tool that takes at least {least_s:g} s with {option}."
        if not (call := call or self.default_call):
            raise NotTested(f"No read-only tool could be called. {advice}")
        if (work_s := self.work_s(call)) < least_s:
            raise NotTested(f"{call.tool} is too quick for this. {advice}")
        return call, work_s

    def read(self, session: Session, counter: CountingTool) -> float:
        value = value_at(self.result(session, counter.call.request()), parse_path(counter.path))
        if isinstance(value, list):
            return len(value)
        if isinstance(value, int | float) and not isinstance(value, bool):
            return value
        raise NotTested(f"The result of {counter.call.tool} has no number or list at {counter.path}.")
