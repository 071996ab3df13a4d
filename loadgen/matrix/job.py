"""A matrix as a job for the coordinator: the warm cases and any searches, then cold trials and probes."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from loadgen.coordinator.job import Job
from loadgen.coordinator.own_server import PACKAGE_HOME, SERVE, reference_server
from loadgen.errors import CannotStart, ExitCode
from loadgen.matrix import grid, verdict, views  # noqa: F401 - importing views registers the report
from loadgen.matrix.cases import case_figures, contrasts
from loadgen.matrix.cold_start import Stopwatch, run_cold_trial
from loadgen.matrix.grid import Setup
from loadgen.matrix.manifest import read_manifest
from loadgen.matrix.searches import CasesThenSearches, search_case
from loadgen.matrix.strategy import MatrixStrategy, has_failed
from loadgen.messages import Checked
from loadgen.plan.credentials import address, shown, without_secrets
from loadgen.plan.model import Plan, Target
from loadgen.plan.options import Options
from loadgen.probes.options import ProbeOptions
from loadgen.probes.server import ProbedServer
from loadgen.probes.suite import chosen, findings
from loadgen.reference.results import SERVER_NAME
from loadgen.secrets.masking import masked_labels
from loadgen.strategy.choose import strategy_for
from loadgen.summary.aggregator import Aggregator
from loadgen.summary.environment import TargetInfo
from loadgen.summary.model import MatrixSummary, ProbeFinding, SetupFigures, Summary
from loadgen.summary.setting import command_line


class MatrixJob(Job):
    def __init__(self, options: Options) -> None:
        if options.plan_file is None:
            raise CannotStart("Name a manifest: loadgen matrix FILE.")
        if set(options.given()) - {"--mcp-plan", "--mcp-out", "--mcp-metrics", "--mcp-label"}:
            raise CannotStart("A matrix takes its targets, workload and load from the manifest, not from options.")
        manifest = read_manifest(options.plan_file)
        labels = dict(label.partition("=")[::2] for label in options.labels or ())
        self._manifest = manifest.model_copy(update={"labels": manifest.labels | masked_labels(labels)})
        self._setups = grid.setups(manifest)
        self._strategy = MatrixStrategy(grid.cases(manifest, self._setups), manifest.rounds, manifest.seed)
        self._with_searches = CasesThenSearches(self._strategy)
        super().__init__(options, {}, self._with_searches)
        self.command = command_line(Target(), options)
        self._stopwatches = {setup.name: Stopwatch() for setup in self._setups}
        self._probes: list[ProbeFinding] = []
        self._stray_failures: list[str] = []

    @contextmanager
    def started(self, *, remote: bool, runs_plan: bool) -> Iterator[None]:
        if remote:
            raise CannotStart("A matrix runs on one machine, since it starts and times servers there.")
        with ExitStack() as stack:
            for setup in self._setups:
                self.plans[setup.name] = grid.plan_for(self._manifest, setup, stack.enter_context(_server(setup)))
                if search := self._manifest.search:
                    case = search_case(setup.name)
                    plan = self.plans[case] = grid.search_plan(self.plans[setup.name], self._manifest, search)
                    self._with_searches.searches[case] = strategy_for(plan, nearby=plan.target.is_nearby)
            yield

    def afterwards(self, checked: dict[str, Checked], checkpoint: Callable[[str], None]) -> None:
        manifest = self._manifest
        order = random.Random(manifest.seed)
        for trial in range(manifest.cold_trials):
            checkpoint(f"Cold trial {trial + 1} of {manifest.cold_trials}.")
            for setup in order.sample(self._setups, len(self._setups)):
                checkpoint("")
                self._cold_trial(setup, checked[setup.name])
        for name, stopwatch in self._stopwatches.items():
            self._judge_trials(name, stopwatch)
        for setup in _distinct_servers(self._setups) if manifest.probes else ():
            checkpoint(f"Probing {setup.name}.")
            self._probes += [replace(finding, setup=setup.name) for finding in self._probe(setup)]

    def _probe(self, setup: Setup) -> list[ProbeFinding]:
        # The reference server's commits must outlive a killed process for a repeated one to show.
        with TemporaryDirectory() as folder, _server(setup, "--extras", "--journal", f"{folder}/journal") as target:
            plan = grid.plan_for(self._manifest, setup, target).model_copy(update={"workload": self._manifest.workload})
            try:
                with closing(ProbedServer(plan, ProbeOptions(), ours=setup.target is None)) as server:
                    return list(findings(server, chosen(verdict.PROBES), []))
            except CannotStart as error:
                return [ProbeFinding(name="all", verdict="not_tested", evidence=str(error))]

    def _judge_trials(self, name: str, stopwatch: Stopwatch) -> None:
        trials, failed = self._manifest.cold_trials, len(stopwatch.failures)
        for phase, failure in stopwatch.failures[:1]:
            if has_failed(trials - failed, failed):
                note = f"{failed} of {trials} cold trials failed, the first with {failure}"
                stopwatch.add(phase, verdict.FAILED, None, note)
            else:
                self._stray_failures.append(f"One of {trials} cold trials of {name} failed in {phase}: {failure}")

    def _cold_trial(self, setup: Setup, checked: Checked) -> None:
        stopwatch = self._stopwatches[setup.name]
        # Only an HTTP server that we start has a start and an exit apart from its session's.
        own = stopwatch if setup.target is None and setup.settings["transport"] != "stdio" else Stopwatch()
        with ExitStack() as stack:
            with own.timing("set-up", "server start", "Until it listens. Clients share it."):
                target = stack.enter_context(_server(setup))
            run_cold_trial(checked, grid.plan_for(self._manifest, setup, target).target, stopwatch)
            with own.timing("shutdown", "server exit"):
                stack.close()

    def elaborate(self, summary: Summary, aggregator: Aggregator, checked: dict[str, Checked]) -> Summary:
        if len(checked) < len(self.plans) or not isinstance(summary, MatrixSummary):
            return summary
        transports: dict[str, str] = {name: each.route.transport for name, each in checked.items()}
        cases = case_figures(self._strategy, aggregator, transports) if summary.status != "running" else []
        setups = [self._setup_figures(setup, checked[setup.name]) for setup in self._setups]
        manifest = self._manifest.model_dump(mode="json", exclude={"targets"}, exclude_none=True, exclude_defaults=True)
        if self._manifest.targets:
            manifest["targets"] = {
                name: shown(Plan(target=each))["target"] for name, each in self._manifest.targets.items()
            }
        summary = replace(
            summary,
            cases=cases,
            setups=setups,
            contrasts=contrasts(cases),
            probes=list(self._probes),
            plan=without_secrets(manifest),
            target=TargetInfo(address=", ".join(self._manifest.targets) or "the reference server"),
            warnings=[*summary.warnings, *self._stray_failures, *self._warnings(checked)],
        )
        if summary.status == "complete" and cases:
            failures = verdict.failures_beside_cases(summary)
            parts = [summary.verdict, *failures, verdict.capacities(summary), verdict.conclusion(summary)]
            summary.verdict = " ".join(filter(None, parts))
            summary.exit_code = summary.exit_code or (ExitCode.FELL_SHORT if failures else ExitCode.OK)
            summary.checklist = verdict.checklist(summary)
        return summary

    def _setup_figures(self, setup: Setup, checked: Checked) -> SetupFigures:
        network = {key: getattr(checked.environment, key) for key in ("network", "tls", "proxy", "tcp_connect_ms")}
        found = {"protocol": checked.route.revision, "server": checked.catalog.server.get("name")}
        where = {"address": address(setup.target)} if setup.target else {}
        figures = SetupFigures(
            name=setup.name,
            transport=checked.route.transport,
            settings=setup.settings | where | found | network,
            timings=self._stopwatches[setup.name].timings(),
        )
        if search := self._with_searches.results.get(search_case(setup.name)):
            figures.knee, figures.capacity, figures.verdict = search.knee, search.capacity, search.verdict
        return figures

    def _warnings(self, checked: dict[str, Checked]) -> Iterator[str]:
        unchecked = [entry.label for entry in grid.workload(self._manifest) if not entry.expect]
        if unchecked and any(each.catalog.server.get("name") != SERVER_NAME for each in checked.values()):
            yield f"With no `expect`, replies of {unchecked[0]} are checked for their form and not for their content."
        for setup in self._setups:
            if not setup.reuses_process:
                yield (
                    f"Without process reuse a case makes at most {grid.MAX_CALLS_WITHOUT_REUSE} calls. Each is the "
                    "first of a new process: its latency leaves out the start, and goodput includes it."
                )
            if setup.settings.get("replies") == "sse" and checked[setup.name].route.revision >= "2026":
                yield "In 2026-07-28 the reference server replies in JSON unless a call sends progress."


def _server(setup: Setup, *flags: str) -> AbstractContextManager[Target]:
    settings = setup.settings
    if setup.target:
        return nullcontext(setup.target)
    flags += ("--transport", settings["transport"])
    if settings["transport"] == "stdio":
        return nullcontext(Target(command=[*SERVE, *flags], cwd=PACKAGE_HOME))
    flags += ("--json",) * (settings.get("replies") == "json")
    flags += ("--stateless",) * (settings.get("session_mode") == "stateless")
    return reference_server(*flags, tls=settings["tls"])


def _distinct_servers(setups: list[Setup]) -> list[Setup]:
    """Setups that differ only on the client's side reach the same server, which is probed once."""
    client_side = ("client", "deadline_ms", "connection_reuse", "process_reuse")
    distinct: dict[str, Setup] = {}
    for setup in setups:
        server_side = [pair for pair in setup.settings.items() if pair[0] not in client_side]
        distinct.setdefault(repr((setup.target, server_side)), setup)
    return list(distinct.values())
