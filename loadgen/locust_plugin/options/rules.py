"""Each of Locust's options keeps its meaning, or is refused by name before the run. `RULES` says which."""

import ssl
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from locust import User
from locust.argument_parser import get_empty_argument_parser, setup_parser_arguments

from loadgen.errors import CannotStart
from loadgen.locust_plugin.options.sources import Sources, flags_of
from loadgen.locust_plugin.users.other_users import other_classes
from loadgen.locust_plugin.users.user import PlanUser
from loadgen.text import printable


@dataclass(frozen=True)
class Rule:
    """Each check gives the reason for a refusal, or None. It is made only if the option is given."""

    check: Callable[[Namespace], str | None] = lambda _: None
    check_classes: Callable[[list[type[User]]], str | None] = lambda _: None
    """Made once the run's user classes are known."""


def _refused_if(condition: Callable[[Namespace], object], reason: str) -> Rule:
    return Rule(lambda options: reason if condition(options) else None)


def _writes(name: str, ending: str = "") -> Rule:
    """Locust opens most of its files only when the run is over."""

    def check(options: Namespace) -> str | None:
        if not (given := getattr(options, name)):
            return None
        path = Path(given + ending)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
                return None
        except OSError as error:
            return f"Cannot write {printable(str(path))}: {error.strerror}."

    return Rule(check)


def _check_tls(options: Namespace) -> str | None:
    if bool(options.tls_cert) != bool(options.tls_key):
        return "The web UI needs both --tls-cert and --tls-key for HTTPS."
    try:
        if options.tls_cert:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(options.tls_cert, options.tls_key)
    except OSError as error:
        return f"Cannot read the web UI's certificate and key: {error.strerror}."
    return None


def _check_processes(options: Namespace) -> str | None:
    if options.processes < -1:
        return "Give a number of processes, or -1 for one on each core."
    return "This starts a master of its own. Remove --master." if options.processes and options.master else None


def _check_task_ratio(_: Namespace) -> str | None:
    def with_subclasses(user: type[User]) -> Iterator[type[User]]:
        yield user
        for subclass in user.__subclasses__():
            yield from with_subclasses(subclass)

    if any(each.tasks for each in with_subclasses(User)):
        return None
    return "There are no @task methods to show. --mcp-check shows a plan's calls."


def _not_for_a_plan(advice: str) -> Rule:
    reason = f"This applies to @task methods, not to a plan's workload. {advice}"
    return Rule(check_classes=lambda classes: reason if any(issubclass(each, PlanUser) for each in classes) else None)


def _check_excluded_tags(classes: list[type[User]]) -> str | None:
    """With @task methods it keeps its meaning: a plan's workload has no tags, so it still runs."""
    if any(each.tasks for each in classes):
        return None
    return "This applies to @task methods, not to a plan's workload. Choose the calls in the plan."


def _check_exit_code(classes: list[type[User]]) -> str | None:
    if other_classes(classes):
        return None
    return "This applies to other users, such as an HttpUser. For MCP calls, slo.errors decides the exit code."


# These keep their meaning whatever their value. Those on the last line are obsolete, and Locust refuses them.
_KEPT = """
    --help --version --locustfile --config --list --config-users --profile --otel
    --host --users --spawn-rate --run-time --stop-timeout
    --headless --headful --autostart --class-picker --build-path
    --web-host --web-host-display-name --web-allowed-hosts --web-port --web-login
    --master-bind-host --master-bind-port --expect-workers --expect-workers-max-wait
    --worker --master-host --master-port
    --json --print-stats --only-summary --reset-stats --skip-log-setup --loglevel
    --web-auth --legacy-ui --expect-slaves --slave
"""
RULES = dict.fromkeys(_KEPT.split(), Rule()) | {
    "--exit-code-on-error": Rule(check_classes=_check_exit_code),
    "--tags": _not_for_a_plan("Choose the calls in the plan, or with --mcp-tool."),
    "--exclude-tags": Rule(check_classes=_check_excluded_tags),
    "--equal-weights": _not_for_a_plan("Remove the weights from the plan."),
    "--show-task-ratio": Rule(_check_task_ratio),
    "--show-task-ratio-json": Rule(_check_task_ratio),
    "--autoquit": _refused_if(lambda options: options.autoquit != -1 and not options.autostart, "Add --autostart."),
    "--web-base-path": _refused_if(lambda options: options.web_base_path[:1] not in "/", "Start it with a slash."),
    "--tls-cert": Rule(_check_tls),
    "--tls-key": Rule(_check_tls),
    "--master": _refused_if(lambda options: options.worker, "A process is a master or a --worker. Keep one."),
    "--enable-rebalancing": Rule(lambda _: "A run keeps the workers that it began with. Wait with --expect-workers."),
    "--processes": Rule(_check_processes),
    "--csv": _writes("csv_prefix", "_stats.csv"),
    "--csv-full-history": _refused_if(lambda options: options.csv_prefix is None, "Add --csv."),
    "--html": _writes("html_file"),
    "--json-file": _writes("json_file", ".json"),
    "--logfile": _writes("logfile"),
}
_UNKNOWN = Rule(lambda _: "This option is newer than this release of mcp-loadgen, which cannot tell what it would do.")


def locusts_options() -> dict[str, str]:
    """Each of Locust's own options, by its name in the parsed options."""
    parser = get_empty_argument_parser()
    setup_parser_arguments(parser)
    return flags_of(parser)


def check_options(options: Namespace, sources: Sources) -> None:
    _refuse_first(sources, lambda rule: rule.check(options))


def check_options_against(classes: list[type[User]], sources: Sources) -> None:
    _refuse_first(sources, lambda rule: rule.check_classes(classes))


def _refuse_first(sources: Sources, reason_from: Callable[[Rule], str | None]) -> None:
    for name, flag in locusts_options().items():
        if (source := sources.of(name)) and (reason := reason_from(RULES.get(flag, _UNKNOWN))):
            raise CannotStart(f"{flag}: {reason}" if source == flag else f"{flag} (set by {source}): {reason}")
