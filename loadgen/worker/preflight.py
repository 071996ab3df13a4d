"""Before any load: connect, list, and try the workload, so that a hopeless run ends at once with the reason."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from msgspec.structs import replace

from loadgen.client.connector import Connector, Route
from loadgen.client.listing import read_catalog
from loadgen.client.reconnecting import ReconnectingSession
from loadgen.client.session import Outcome, Session
from loadgen.errors import CannotStart
from loadgen.messages import Checked
from loadgen.plan.credentials import address
from loadgen.plan.model import Plan
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, advice_for
from loadgen.protocol.request import Json, Request
from loadgen.summary.setting import describe_environment
from loadgen.worker.caller import Arrival, Caller, CallListener
from loadgen.worker.context import WorkerContext
from loadgen.workload.data.table import DataTable
from loadgen.workload.mix import Mix, templated
from loadgen.workload.preflight.entries import NothingToCall, TriedWorkload, try_entries
from loadgen.workload.requests import calls_in

_PROSE = ("description", "title", "instructions")


class _RedactingCaller(Caller):
    """What preflight shows is cut short, and a secret must be taken out before that can cut it in two."""

    def __init__(self, station: WorkerContext, keeper: ReconnectingSession, listener: CallListener | None) -> None:
        super().__init__(station.dispatcher, keeper, station.floor.unscored, listener)
        self._redact = station.redact

    def _begin(self, requests: Sequence[Request]) -> list[Arrival]:
        for request in requests:
            self._dispatcher.keep_secret(request)
        return super()._begin(requests)

    def _result(self, outcome: Outcome) -> Json:
        if isinstance(outcome, Failure):
            raise Failure(
                outcome.kind,
                self._redact(outcome.detail),
                status=outcome.status,
                error=outcome.error,
                headers=outcome.headers,
            )
        return outcome


def preflight(
    station: WorkerContext,
    plan: Plan,
    tables: dict[str, DataTable],
    run_id: str,
    *,
    try_workload: bool,
    lenient: bool = False,
    listener: CallListener | None = None,
    on_progress: Callable[[str], None] | None = None,
) -> tuple[Checked, ReconnectingSession, Connector]:
    """The caller closes the keeper and the connector. With `lenient`, having nothing to call is no error."""
    target = station.resolve(plan)
    headers = templated(target.headers)
    stand_ins = Mix([], Catalog(), tables, seed=0, worker=0, workers=1, run_id=run_id, headers=headers)
    station.dispatcher.deadline_s = plan.load.deadline
    vetted = TriedWorkload()
    connector = station.connector(target, stand_ins.session_headers)
    with _quoting_skipped_output(connector), ExitStack() as on_error:
        on_error.callback(connector.close)
        route, catalog, session = _meet(connector, plan, vetted.warnings)
        unusable = connector.learn(route, catalog)
        keeper = ReconnectingSession(lambda: connector.open(route, 0), station.meter, session)
        on_error.callback(keeper.close)
        if target.client == "sdk":
            # Our client found the way. The trial calls go through the one that will carry the load.
            keeper.close()
            keeper = ReconnectingSession(lambda: connector.open(route, 0), station.meter)
            on_error.callback(keeper.close)
            if refusal := keeper.wait():
                raise CannotStart(f"The official client cannot use {address(plan.target)}: {refusal}")
        vetted.warnings += _unusable_tools(unusable, plan)
        catalog = replace(catalog, tools=[tool for tool in catalog.tools if tool["name"] not in unusable])
        warnings = vetted.warnings
        if try_workload:
            caller = _RedactingCaller(station, keeper, listener)
            try:
                vetted = try_entries(
                    plan, catalog, tables, caller, run_id=run_id, headers=headers, on_progress=on_progress
                )
            except NothingToCall as nothing:
                if not lenient:
                    raise
                vetted = TriedWorkload(left_out=nothing.left_out)
        environment = describe_environment(connector)
        on_error.pop_all()
    checked = Checked(
        route,
        _without_secrets(catalog, station),
        plan.model_copy(update={"workload": vetted.entries}).model_dump_json(),
        [station.safe(warning) for warning in warnings + vetted.warnings],
        [
            replace(sample, params=station.safe(sample.params), result=station.safe(sample.result))
            for sample in vetted.samples
        ],
        {name: station.safe(reason) for name, reason in vetted.left_out.items()},
        environment,
    )
    return checked, keeper, connector


@contextmanager
def _quoting_skipped_output(connector: Connector) -> Iterator[None]:
    try:
        yield
    except CannotStart as error:
        error.args = (f"{error}{connector.skipped_output()}",)
        raise


def _meet(connector: Connector, plan: Plan, warnings: list[str]) -> tuple[Route, Catalog, Session]:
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


def _unusable_tools(unusable: dict[str, str], plan: Plan) -> list[str]:
    """A warning for each. Raises CannotStart if the plan names one."""
    reasons = {name: f"The tool {name} must not be called over HTTP: {why}." for name, why in unusable.items()}
    for call in (call for entry in plan.workload for call in calls_in(entry)):
        if call.tool in reasons:
            raise CannotStart(reasons[call.tool])
    return list(reasons.values())


def _without_secrets(catalog: Catalog, station: WorkerContext) -> Catalog:
    """Names and schemas must stay exact to be called. What a server says in prose might quote a credential."""

    def cleaned(entry: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        return entry | {key: station.safe(str(entry[key]), 2000) for key in keys if key in entry}

    lists = ("tools", "resources", "resource_templates", "prompts")
    return replace(
        catalog,
        server=cleaned(
            {key: catalog.server[key] for key in catalog.server.keys() & {"name", "version"}}, ("name", "version")
        ),
        **{name: [cleaned(entry, _PROSE) for entry in getattr(catalog, name)] for name in lists},
    )
