"""Before any load: connect, list, and try the workload, so that a hopeless run ends at once with the reason."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from loadgen.client.connector import Connector, Route
from loadgen.client.listing import read_catalog
from loadgen.client.reconnecting import ReconnectingSession
from loadgen.client.session import Session
from loadgen.errors import CannotStart
from loadgen.messages import Checked, PreflightProgress
from loadgen.plan.credentials import address
from loadgen.plan.model import Plan
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, advice_for
from loadgen.protocol.request import Json, Request
from loadgen.summary.environment import EnvironmentInfo, describe_machine
from loadgen.summary.model import milliseconds
from loadgen.worker.caller import Caller, CallListener
from loadgen.worker.context import WorkerContext
from loadgen.workload.data.table import DataTable
from loadgen.workload.headers import session_headers
from loadgen.workload.preflight.entries import NothingToCall, TriedWorkload, try_entries
from loadgen.workload.preflight.mistakes import check_templates
from loadgen.workload.requests import calls_in
from loadgen.workload.tables import read_tables, reserve_for_preflight

_PROSE = ("description", "title", "instructions")


class _RedactingCaller(Caller):
    """What preflight shows is cut short, and a secret must be taken out before that can cut it in two."""

    def __init__(self, context: WorkerContext, session: ReconnectingSession, listener: CallListener | None) -> None:
        super().__init__(context.dispatcher, session, context.unscored, listener)
        self._redact = context.redact

    def call(self, request: Request) -> Json:
        return self.gather((request,))[0]

    def gather(self, requests: Sequence[Request]) -> list[Json]:
        for request in requests:
            self._dispatcher.learn_secrets(request)
        try:
            return super().gather(requests)
        except Failure as raw:
            detail = self._redact(raw.detail)
            raise Failure(raw.kind, detail, status=raw.status, error=raw.error, headers=raw.headers) from None


def preflight(
    context: WorkerContext,
    plan: Plan,
    tables: dict[str, DataTable] | None = None,
    run_id: str | None = None,
    *,
    try_workload: bool,
    lenient: bool = False,
    listener: CallListener | None = None,
) -> tuple[Checked, ReconnectingSession, Connector]:
    """The caller closes the session and the connector. With `lenient`, having nothing to call is no error."""
    if tables is None:
        check_templates(plan, tables := read_tables(plan))
        tables = reserve_for_preflight(plan, tables)[0]
    target, run_id, safe = context.resolve(plan), run_id or uuid.uuid4().hex, context.safe
    context.dispatcher.deadline_s = plan.load.deadline
    connector = context.connector(target, session_headers(target.headers, tables, run_id))
    tried = TriedWorkload()
    warnings: list[str] = []
    try:
        with ExitStack() as on_error:
            on_error.callback(connector.close)
            route, catalog, first = _connect(connector, plan, warnings)
            session = ReconnectingSession(lambda: connector.open(route, 0), context.meter, first)
            on_error.callback(session.close)
            catalog = _without_unusable_tools(catalog, connector.learn(route, catalog), plan, warnings)
            if target.client == "sdk":
                # Our client has found the route. The trial calls go through the one that will carry the load.
                session.close()
                session = ReconnectingSession(lambda: connector.open(route, 0), context.meter)
                on_error.callback(session.close)
                if refusal := session.wait():
                    raise CannotStart(f"The official client cannot use {address(plan.target)}: {refusal}")
            try:
                if try_workload:
                    tried = try_entries(
                        plan,
                        catalog,
                        tables,
                        _RedactingCaller(context, session, listener),
                        run_id=run_id,
                        headers=target.headers,
                        on_progress=lambda line: context.send(PreflightProgress(safe(line))),
                    )
            except NothingToCall as nothing:
                if not lenient:
                    raise
                tried.left_out = nothing.left_out
            environment = _describe_environment(connector)
            on_error.pop_all()
    except CannotStart as error:
        raise CannotStart(context.safe_lines(f"{error}{connector.skipped_output()}")) from None
    checked = Checked(
        route,
        _without_secrets(catalog, context),
        plan.model_copy(update={"workload": tried.entries}).model_dump_json(),
        [safe(warning) for warning in warnings + tried.warnings],
        [replace(sample, params=safe(sample.params), result=safe(sample.result)) for sample in tried.samples],
        {name: safe(reason) for name, reason in tried.left_out.items()},
        environment,
    )
    return checked, session, connector


def _connect(connector: Connector, plan: Plan, warnings: list[str]) -> tuple[Route, Catalog, Session]:
    try:
        with ExitStack() as on_error:
            session, route = connector.detect()
            on_error.callback(session.close)
            catalog = read_catalog(session, warnings)
            on_error.pop_all()
    except Failure as failure:
        reason = f"{str(failure).rstrip('.')}. {advice_for(failure)}".strip()
        raise CannotStart(f"Cannot use {address(plan.target)}: {reason}") from None
    if route.redirected_path:
        warnings.append(f"The server redirects to {route.redirected_path}, so the load goes straight there.")
    return route, catalog, session


def _without_unusable_tools(catalog: Catalog, unusable: dict[str, str], plan: Plan, warnings: list[str]) -> Catalog:
    """Raises CannotStart if the plan names one."""
    reasons = {name: f"The tool {name} must not be called over HTTP: {why}." for name, why in unusable.items()}
    for call in (call for entry in plan.workload for call in calls_in(entry)):
        if call.tool in reasons:
            raise CannotStart(reasons[call.tool])
    warnings += reasons.values()
    return replace(catalog, tools=[tool for tool in catalog.tools if tool["name"] not in unusable])


def _describe_environment(connector: Connector) -> EnvironmentInfo:
    """Blocks, to time the network."""
    if not connector.origin:
        return replace(describe_machine(), network="stdio", proxy=False)
    dialer = connector.origin.dialer
    return replace(
        describe_machine(),
        network="loopback" if dialer.reaches_loopback else "remote",
        tls=dialer.tls_version,
        proxy=dialer.proxy is not None,
        tcp_connect_ms=milliseconds(dialer.round_trip_s()),
    )


def _without_secrets(catalog: Catalog, context: WorkerContext) -> Catalog:
    """Names and schemas must stay exact to be called. What a server says in prose might quote a credential."""

    def safe(entry: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: context.safe(str(entry[key]), 2000) for key in keys if key in entry}

    lists = ("tools", "resources", "resource_templates", "prompts")
    entries = {name: [entry | safe(entry, _PROSE) for entry in getattr(catalog, name)] for name in lists}
    return replace(catalog, server=safe(catalog.server, ("name", "version")), **entries)
