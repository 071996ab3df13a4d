"""What a run's figures are about: the target, the plan and the environment."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from loadgen.client.connector import Connector
from loadgen.metrics.machine import describe_machine
from loadgen.plan.credentials import address, learn_secrets, shown
from loadgen.plan.model import Plan, Target
from loadgen.plan.options import Options
from loadgen.plan.target import words_of
from loadgen.protocol.catalog import Catalog
from loadgen.report import words
from loadgen.secrets.masking import MASK, in_command, masked, masked_labels
from loadgen.secrets.redaction import Redactor
from loadgen.summary.aggregator import Aggregator
from loadgen.summary.model import Summary, milliseconds, rounded
from loadgen.text import printable, some
from loadgen.workload.preflight.samples import Sample

# Read on import: `loadgen run` rewrites the arguments for Locust afterwards.
_TYPED = list(sys.argv)


def command_line(target: Target, options: Options, start: str | None = None) -> str:
    """As it was typed, less every secret. `start` is the command that a probe starts its server with."""
    redact = Redactor()
    learn_secrets(redact, target, os.environ)
    hidden = {header: f"{header.partition(':')[0]}: ***" for header in options.headers or ()}
    hidden |= dict.fromkeys(filter(None, (options.url, options.stdio)), address(target))
    if start:
        hidden[start] = address(Target(command=words_of(start)))
    for label in options.labels or ():
        name, _, value = label.partition("=")
        hidden[label] = f"{name}={masked_labels({name: value})[name]}"
    if options.args:
        hidden[options.args] = _masked_json(options.args)
    arguments = []
    # Locust's options and those that a locustfile adds are judged as a server's command is.
    for typed, judged in zip(_TYPED[1:], in_command(_TYPED[1:], "", lambda _: MASK), strict=True):
        ours = [value for value in hidden if typed == value or (typed.startswith("-") and typed.endswith(value))]
        value = max(ours, key=len, default="")
        arguments.append(redact(typed.removesuffix(value) + hidden[value] if value else judged))
    program = Path(_TYPED[0]).name
    return shlex.join(["loadgen" if program == "__main__.py" else program, *arguments])


def _masked_json(typed: str) -> str:
    with suppress(ValueError, RecursionError):
        value = json.loads(typed)
        return typed if masked(value) == value else json.dumps(masked(value), ensure_ascii=False)
    return MASK


def describe_environment(connector: Connector) -> dict[str, Any]:
    """Blocks, to time the network."""
    if not connector.origin:
        return describe_machine() | {"network": "stdio", "tls": None, "proxy": False, "tcp_connect_ms": None}
    dialer = connector.origin.dialer
    return describe_machine() | {
        "network": "loopback" if dialer.reaches_loopback else "remote",
        "tls": dialer.tls_version,
        "proxy": dialer.proxy is not None,
        "tcp_connect_ms": milliseconds(dialer.round_trip_s()),
    }


def with_setting(
    summary: Summary, given: Plan, vetted: Plan, catalog: Catalog, transport: str, environment: dict[str, Any]
) -> Summary:
    target = {
        "address": address(given.target),
        "transport": transport,
        "protocol": catalog.revision,
        "client": given.target.client,
        "server": catalog.server,
        "workload": list(dict.fromkeys(entry.label for entry in vetted.workload)),
        "children_per_worker": given.target.pool if given.target.is_stdio else None,
    }
    return replace(summary, target=target, plan=shown(given), environment=environment | {"labels": given.labels})


def introduction(summary: Summary) -> str:
    target = summary.target
    server = " ".join(filter(None, (target["server"].get("name"), target["server"].get("version"))))
    tls = f" with {summary.environment['tls']}" if summary.environment.get("tls") else ""
    calls = some(target["workload"], 8)
    return (
        f"Target: {target['address']} ({server or 'unnamed'}), MCP {target['protocol']} over "
        f"{words.TRANSPORTS[target['transport']]}{tls}." + (f" Calling {calls}." if calls else "")
    )


def samples_text(samples: Sequence[Sample]) -> str:
    return (
        "\n".join(
            f"\n{sample.method} {printable(sample.name)}\n"
            f"  sent:   {printable(sample.params)}\n"
            f"  answer: {printable(sample.result)}"
            for sample in samples
        )
        + "\n"
    )


def with_circumstances(summary: Summary, aggregator: Aggregator) -> Summary:
    """What is known only from running: the fleet's size, the machine's other load, and the result for each child."""
    if not summary.target:
        return summary
    environment, target, warnings = dict(summary.environment), dict(summary.target), list(summary.warnings)
    environment["workers"] = len(summary.workers)
    environment["machine_cpu_cores"] = rounded(aggregator.machine_busy.mean)
    if environment["network"] != "remote" and summary.steps:
        warnings.append(
            f"The server shares this machine ({environment['cores']} cores) with the generator, so each can slow the "
            "other, and no real network is in the figures."
        )
    children, verdict = target["children_per_worker"], summary.verdict
    if isinstance(children, int):
        target["children"] = children = children * max(1, len(summary.workers))
        if summary.knee and summary.knee.value:
            target["knee_per_child"] = rounded(summary.knee.value / children)
            if children > 1:
                each = words.number(target["knee_per_child"]) + ("/s" if summary.knee.over == "rate" else "")
                verdict += f" That is {each} for each of the {children} server processes."
    return replace(summary, environment=environment, target=target, warnings=warnings, verdict=verdict)
