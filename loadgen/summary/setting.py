"""What a run's figures are about: the target, the plan and the environment."""

import json
import os
import shlex
import sys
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
from loadgen.report.terminal import introduction as introduction  # TEMP
from loadgen.report.terminal import samples_text as samples_text  # TEMP
from loadgen.secrets.masking import MASK, in_command, masked, masked_labels
from loadgen.secrets.redaction import Redactor
from loadgen.summary.environment import EnvironmentInfo, TargetInfo
from loadgen.summary.model import Summary, milliseconds
from loadgen.summary.model import typed as as_typed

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


def with_setting[S: Summary](
    summary: S,
    written: Plan,
    vetted: Plan,
    catalog: Catalog,
    transport: str,
    environment: EnvironmentInfo | dict[str, Any],
) -> S:
    summary = as_typed(summary)  # TEMP
    environment = EnvironmentInfo(**environment) if isinstance(environment, dict) else environment  # TEMP
    target = TargetInfo(
        address=address(written.target),
        transport=transport,
        protocol=catalog.revision,
        client=written.target.client,
        server=catalog.server,
        workload=list(dict.fromkeys(entry.label for entry in vetted.workload)),
        children_per_worker=written.target.pool if written.target.is_stdio else None,
    )
    return replace(summary, target=target, plan=shown(written), environment=replace(environment, labels=written.labels))


def with_circumstances(summary: Summary, aggregator: object) -> Summary:  # TEMP
    return summary  # TEMP
