"""What else differs between the runs, besides the server's speed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from loadgen.compare.sides import Side
from loadgen.errors import ExitCode
from loadgen.plan.credentials import without_secrets
from loadgen.summary.model import MatrixSummary, Summary
from loadgen.text import printable, some

_MOST_SHOWN = 6
_GENERATOR_FULL = 0.9
_IGNORED = re.compile(r"(^|\.)(seed|pid|ca_file)$|^labels(\.|$)")
_LOOPBACK_PORT = re.compile(r"(//(?:127\.[\d.]+|localhost|\[::1\])):\d+")
_TEMPORARY = re.compile(r"(?:/private)?(?:/tmp|/var/folders/[^/]+/[^/]+/T)/[^/\s]+(?=/)")
_ENVIRONMENT = (
    *("loadgen", "python", "os", "cpu", "cores", "cpu_governor", "dependencies"),
    *("network", "tls", "proxy", "workers"),
)
_TARGET = ("transport", "protocol", "client", "children")


def warnings(base: Side, new: Side) -> Iterator[str]:
    if {path.resolve() for path in base.paths} & {path.resolve() for path in new.paths}:
        yield "The same run is on both sides."
    for what, before in _settings(base.runs[0]).items():
        if found := _differences(before, _settings(new.runs[0])[what]):
            yield f"The {what} differ, which may explain a change: {found}."
        for side in (base, new):
            first = _settings(side.runs[0])[what]
            if found := next(filter(None, (_differences(first, _settings(run)[what]) for run in side.runs[1:])), ""):
                yield f"The {what} differ among the runs in {side.name}, which counts as noise: {found}."
    if all(any(run.exit_code != ExitCode.OK for run in side.runs) for side in (base, new)):
        failed = next(run for run in new.runs if run.exit_code != ExitCode.OK)
        yield f"Runs failed on both sides. The new one's verdict: {failed.verdict}"
    for side in (base, new):
        steps = (run.headline_step for run in side.runs if not isinstance(run, MatrixSummary))
        if any(step and (step.generator_cpu_share or 0) > _GENERATOR_FULL for step in steps):
            yield f"The generator used a whole core in {side.name}, which can hide a change in the server."


def _settings(run: Summary) -> dict[str, dict[str, str]]:
    environment = {key: getattr(run.environment, key) for key in _ENVIRONMENT}
    environment |= {key: getattr(run.target, key) for key in _TARGET}
    return {"plans": dict(_flattened(without_secrets(run.plan), "")), "environments": dict(_flattened(environment, ""))}


def _flattened(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if _IGNORED.search(path) and ".args." not in path:
        return
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and any(isinstance(inner, dict) for inner in value):
        for index, inner in enumerate(value):
            yield from _flattened(inner, f"{path}.{index + 1}")
    elif value is not None:
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield path, _TEMPORARY.sub("TEMP", _LOOPBACK_PORT.sub(r"\1", text))


def _differences(before: dict[str, str], after: dict[str, str]) -> str:
    found = [
        f"{printable(key, 80)} was {printable(was, 80)}, now {printable(now, 80)}"
        for key in before | after
        if (was := before.get(key, "unset")) != (now := after.get(key, "unset"))
    ]
    return some(found, _MOST_SHOWN, "; ")
