"""What a manifest multiplies out to: setups, which are ways of reaching a server, and the cases to run on each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from loadgen.errors import CannotStart
from loadgen.matrix.manifest import HttpSettings, Manifest, SseSettings, StdioSettings
from loadgen.plan.model import Entry, Load, Plan, Target

MAX_SETUPS = 64
MAX_CASES = 2000
# Without process reuse each call starts a server, which takes about a second.
MAX_CALLS_WITHOUT_REUSE = 20

_STATELESS_ERA = "2026-07-28"
_LABELS = {
    "tls": ("plain", "TLS"),
    "connection_reuse": ("no reuse", "reuse"),
    "process_reuse": ("no reuse", "reuse"),
}


@dataclass(frozen=True)
class Setup:
    name: str
    settings: dict[str, Any]
    target: Target | None
    """None for the reference server, which has yet to be started."""

    @property
    def reuses_process(self) -> bool:
        return bool(self.settings.get("process_reuse", True))


@dataclass(frozen=True)
class Case:
    setup: str
    entry: int
    """Its index in the workload."""
    tool: str
    payload_bytes: int | None
    concurrency: int
    calls: int
    warmup_calls: int


def setups(manifest: Manifest) -> list[Setup]:
    common: dict[str, list[Any]] = {
        "protocol": manifest.protocol,
        "client": manifest.client,
        "deadline_ms": manifest.deadline_ms,
    }
    found: dict[str, Setup] = {}
    for name, target, own in _servers(manifest):
        choices = common | own
        if target:
            choices |= {key: [getattr(target, key)] for key in ("protocol", "client") if key in target.model_fields_set}
        varied = [key for key, values in choices.items() if len(values) > 1]
        for values in product(*choices.values()):
            settings = dict(zip(choices, values, strict=True))
            if settings["protocol"] == _STATELESS_ERA:
                settings.pop("session_mode", None)
            words = [_setting_label(key, settings[key]) for key in varied if key in settings]
            label = f"{name} ({', '.join(words)})" if words else name
            found[label] = Setup(label, settings, target)
            if len(found) > MAX_SETUPS:
                raise CannotStart(f"The manifest has over {MAX_SETUPS} ways of reaching a server. Shorten its lists.")
    return list(found.values())


def _servers(manifest: Manifest) -> Iterator[tuple[str, Target | None, dict[str, list[Any]]]]:
    stdio, http = manifest.stdio or StdioSettings(), manifest.http or HttpSettings()
    for name, target in manifest.targets.items():
        reuse = {"connection_reuse": http.connection_reuse if manifest.http else [target.reuse_connections]}
        yield name, target, dict(stdio) if target.is_stdio else reuse
    if not manifest.targets:
        both = manifest.stdio is None and manifest.http is None
        sections: dict[str, StdioSettings | SseSettings | None] = {
            "stdio": stdio if both else manifest.stdio,
            "http": http if both else manifest.http,
            "sse": manifest.sse,
        }
        for name, section in sections.items():
            if section is not None:
                yield name, None, {"transport": [name], **dict(section)}


def _setting_label(key: str, value: Any) -> str:
    if key in _LABELS:
        return _LABELS[key][value]
    return {"deadline_ms": "{:g} ms deadline", "replies": "{} replies", "client": "{} client"}.get(key, "{}").format(
        value
    )


def workload(manifest: Manifest) -> list[Entry]:
    if manifest.workload:
        return manifest.workload
    arguments = {
        "echo_bytes": ("size", manifest.payload_bytes),
        "cpu_work": ("iterations", manifest.iterations),
        "delayed_result": ("ms", manifest.delay_ms),
    }
    return [
        Entry(tool=tool, args={argument: value}, name=None if tool == "echo_bytes" else f"{tool}({value})")
        for tool in manifest.tool
        for argument, values in [arguments[tool]]
        for value in values
    ]


def cases(manifest: Manifest, all_setups: list[Setup]) -> list[Case]:
    found = []
    lists = (manifest.concurrency, manifest.calls_per_case, manifest.warmup_calls)
    for (index, entry), concurrency, calls, warmup, setup in product(enumerate(workload(manifest)), *lists, all_setups):
        size = (entry.args or {}).get("size") if entry.tool == "echo_bytes" else None
        # Cases that differ only in how they are run still need telling apart.
        how = [f"{calls} calls"] * (len(lists[1]) > 1) + [f"{warmup} to warm up"] * (len(lists[2]) > 1)
        if not setup.reuses_process:
            calls, warmup = max(manifest.rounds, min(calls, MAX_CALLS_WITHOUT_REUSE)), 0
        tool = ", ".join([entry.label, *how])
        found.append(Case(setup.name, index, tool, size if isinstance(size, int) else None, concurrency, calls, warmup))
        if len(found) > MAX_CASES:
            raise CannotStart(f"The manifest has over {MAX_CASES:,} cases. Shorten its lists.")
    return found


def plan_for(manifest: Manifest, setup: Setup, target: Target) -> Plan:
    settings = setup.settings
    changes = {"protocol": settings["protocol"], "client": settings["client"]}
    if "connection_reuse" in settings:
        changes["reuse_connections"] = settings["connection_reuse"]
    if not setup.reuses_process:
        changes["pool"] = "per-session"
    load = Load(
        deadline=settings["deadline_ms"] / 1000,
        seed=manifest.seed,
        session_life="kept" if setup.reuses_process else "per-flow",
    )
    return Plan(
        target=target.model_copy(update=changes),
        workload=workload(manifest),
        load=load,
        labels=manifest.labels,
        raw=True,
    )


def search_plan(plan: Plan, manifest: Manifest, search: Load) -> Plan:
    """`plan` is the setup's, from `plan_for`. A search makes too many calls to keep a row for each."""
    load = plan.load.model_copy(update={key: getattr(search, key) for key in search.model_fields_set})
    return plan.model_copy(update={"load": load, "slo": manifest.slo, "raw": False})
