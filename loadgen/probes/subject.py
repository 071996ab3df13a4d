"""The server being probed, and what every probe needs to know of it."""

import ssl
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from time import perf_counter
from typing import Any

import gevent
from gevent.event import AsyncResult
from msgspec.structs import replace

from loadgen.client.connector import Connector
from loadgen.client.listing import read_catalog
from loadgen.client.session import Call, Outcome, Session
from loadgen.errors import CannotStart
from loadgen.metrics.meter import Meter
from loadgen.plan.credentials import address, learn_secrets
from loadgen.plan.model import Entry, Plan, Target
from loadgen.plan.resolution import resolve
from loadgen.probes.aids import Aids, Gauge, Use, with_reference_tools, with_result_checks
from loadgen.probes.verdict import Blocked, NotApplicable, NotTested
from loadgen.protocol.catalog import Catalog, hinted
from loadgen.protocol.failure import Failure, Kind, advice_for
from loadgen.protocol.request import Json, Request
from loadgen.protocol.revision import HANDSHAKE_REVISIONS, STATELESS_REVISION
from loadgen.secrets.redaction import Redactor
from loadgen.transport.http.trust import tls_context
from loadgen.workload.mix import Mix, templated
from loadgen.workload.preflight.mistakes import catalog_mistakes, check_templates, refuse
from loadgen.workload.requests import RequestBuilder
from loadgen.workload.results.content import value_at
from loadgen.workload.tables import read_tables, reserve_for_preflight
from loadgen.workload.template.sources import ValueSources
from loadgen.workload.tools import needs_task, reason_to_avoid
from loadgen.workload.values import parse_path

LIST_TOOLS = Request("tools/list")
_TOOLS_TRIED = 3
_POLL_S = 0.02


class Flight:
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


def comes_true(condition: Callable[[], object], within_s: float) -> bool:
    deadline = perf_counter() + within_s
    while not condition():
        if perf_counter() > deadline:
            return False
        gevent.sleep(_POLL_S)
    return True


class Subject:
    def __init__(self, plan: Plan, variables: Mapping[str, str], aids: Aids, *, ours: bool = False) -> None:
        """Connects. Raises CannotStart."""
        self.deadline_s = plan.load.deadline
        self.warnings: list[str] = []
        self.blocked: list[str] = []
        """The probes that the server did not let run."""
        self.redact = Redactor()
        self.safe = self.redact.safe
        learn_secrets(self.redact, plan, variables)
        for use in aids.uses:
            self.redact.add_arguments(use.params)
        for token in filter(None, (aids.other_user_token, aids.other_audience_token)):
            self.redact.add(token)
        self._plan = plan
        self._durations_s: dict[str, float] = {}
        tables = read_tables(plan)
        check_templates(plan, tables)
        self._tables = reserve_for_preflight(plan, tables)[0]
        self.target = self._with_headers_rendered(resolve(plan.target, variables))
        self.connector = Connector(self.target, Meter(), self.redact.add)
        with ExitStack() as on_error:
            on_error.callback(self.close)
            try:
                session, self.route = self.connector.detect()
                with closing(session):
                    self.catalog = read_catalog(session, self.warnings)
            except Failure as failure:
                noise = self.safe(self.connector.meter.take().notices.get("noise", ""))
                reason = f"{self.safe(str(failure)).rstrip('.')}. {noise or advice_for(failure)}".strip()
                raise CannotStart(f"Cannot use {address(plan.target)}: {reason}") from None
            self.connector.learn(self.route, self.catalog)
            named = [Entry(tool=use.tool) for use in aids.uses] + (plan.workload if aids.named_workload else [])
            mistakes = [mistake for entry in named for mistake in catalog_mistakes(entry, self.catalog)]
            refuse([f"Cannot probe: {self.safe(mistake)}" for mistake in mistakes])
            self.aids = with_result_checks(with_reference_tools(aids, self.catalog, ours=ours), self.catalog)
            on_error.pop_all()

    def _with_headers_rendered(self, target: Target) -> Target:
        """Probes compare requests that differ in one thing, so all of them go as one user."""
        iterations = Mix(
            [], Catalog(), self._tables, seed=0, worker=0, workers=1, run_id="probe", headers=templated(target.headers)
        )
        rendered = iterations.session_headers()
        for value in rendered.values():
            self.redact.add(value)
        return target.model_copy(update={"headers": target.headers | rendered, "client": "fast"})

    def close(self) -> None:
        self.connector.close()

    @contextmanager
    def session(self, revision: str | None = None) -> Iterator[Session]:
        with closing(self.connector.open(replace(self.route, revision=revision or self.route.revision), 0)) as opened:
            yield opened

    def result(self, session: Session, request: Request) -> Json:
        """Raises Failure."""
        if isinstance(outcome := Flight(session, request).outcome(self.deadline_s), Failure):
            raise outcome
        return outcome

    def refusal(self, **changes: Any) -> Failure | None:
        """How a new client fares with these changes to the target: it opens a session, lists, and makes a call."""
        if self.target.oauth:
            changes = {"oauth": None, "tokens": [self.connector.credential(0).token]} | changes
        with closing(Connector(self.target.model_copy(update=changes), Meter(), self.redact.add)) as connector:
            connector.learn(self.route, self.catalog)
            if connector.origin and self.connector.origin:
                # A foreign Host must not change the TLS handshake too.
                connector.origin.dialer.server_name = self.connector.origin.dialer.server_name
            requests = [LIST_TOOLS, *([self.harmless.request()] if self.harmless else [])]
            try:
                with closing(connector.open(self.route, 0)) as session:
                    for request in requests:
                        self.result(session, request)
            except Failure as failure:
                return failure
        return None

    def control(self) -> None:
        """A refusal is evidence only beside a request that differs in nothing else, and is served."""
        if failure := self.refusal():
            raise Blocked(f"An ordinary request fails too, so a refusal shows nothing: {failure}")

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
    def ordinary(self) -> Use | None:
        """The tool that was named; or else a read-only one that works, from the plan if that lists any."""
        named = self.aids.named_workload
        entries = self._plan.workload or [
            Entry(tool=tool["name"]) for tool in self.catalog.tools if tool["name"] and not reason_to_avoid(tool)
        ]
        entries = [entry for entry in entries if entry.tool and (named or self._is_plain_read(entry.tool))]
        sources = ValueSources(self._tables, run_id=uuid.uuid4().hex)
        requests = [RequestBuilder(entry, self.catalog, sources, {}).maker()() for entry in entries[:_TOOLS_TRIED]]
        uses = [Use(request.params["name"], request.params["arguments"], request.check) for request in requests]
        for use in uses:
            self.redact.add_arguments(use.params)
        if named or not uses:
            return next(iter(uses), None)
        failures = []
        with self.session() as session:
            for use in uses:
                if not isinstance(outcome := Flight(session, use.request()).outcome(self.deadline_s), Failure):
                    return use
                failures.append(f"{use.tool} ({self.safe(str(outcome), 160)})")
        self.warnings.append(f"No tool worked, so the probes make no call: {', '.join(failures)}. Try --mcp-tool.")
        return None

    @property
    def harmless(self) -> Use | None:
        """A call to make where any would do."""
        return self.ordinary if self.ordinary and self._is_plain_read(self.ordinary.tool) else None

    def _is_plain_read(self, name: str) -> bool:
        tool = self.catalog.tool(name) or {}
        return hinted(tool, "readOnlyHint") and not needs_task(tool)

    def work_s(self, use: Use) -> float:
        """How long the server works on one call alone: the quicker of two, less the time of a listing."""
        if (key := repr(use)) not in self._durations_s:
            with self.session() as session:
                call_s, listing_s = (self._quickest_s(session, request) for request in (use.request(), LIST_TOOLS))
            self._durations_s[key] = max(0.0, call_s - listing_s)
        return self._durations_s[key]

    def _quickest_s(self, session: Session, request: Request) -> float:
        times_s = []
        for _ in range(2):
            started = perf_counter()
            self.result(session, request)
            times_s.append(perf_counter() - started)
        return min(times_s)

    def lasting(self, use: Use | None, least_s: float, option: str = "--slow-tool") -> tuple[Use, float]:
        """That tool, or else the ordinary one, and how long it works. Raises NotTested if that is too short."""
        advice = f"Name a tool that takes at least {least_s:g} s with {option}."
        if not (use := use or self.ordinary):
            raise NotTested(f"No read-only tool could be called. {advice}")
        if (work_s := self.work_s(use)) < least_s:
            raise NotTested(f"{use.tool} is too quick for this. {advice}")
        return use, work_s

    def read(self, session: Session, gauge: Gauge) -> float:
        value = value_at(self.result(session, gauge.use.request()), parse_path(gauge.path))
        if isinstance(value, list):
            return len(value)
        if isinstance(value, int | float) and not isinstance(value, bool):
            return value
        raise NotTested(f"The result of {gauge.use.tool} has no number or list at {gauge.path}.")
