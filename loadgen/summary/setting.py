"""What a summary records of how the run was set up: the command line, the target and the plan, without secrets."""

import json
import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from loadgen.plan.credentials import address, learn_secrets, shown
from loadgen.plan.model import Plan, Target
from loadgen.plan.options import Options
from loadgen.plan.target import words_of
from loadgen.protocol.catalog import Catalog
from loadgen.secrets.masking import MASK, in_command, masked, masked_labels
from loadgen.secrets.redaction import Redactor
from loadgen.summary.environment import EnvironmentInfo, TargetInfo
from loadgen.summary.model import Summary

# Read on import: `loadgen run` rewrites the arguments for Locust afterwards.
_TYPED = list(sys.argv)


def command_line(target: Target, options: Options, start: str | None = None) -> str:
    """As it was typed, with its secrets masked. `start` is the command that a probe starts its server with."""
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
    # Locust's options and those that a locustfile adds are masked like a server's command.
    for typed, generic in zip(_TYPED[1:], in_command(_TYPED[1:], "", lambda _: MASK), strict=True):
        ours = [value for value in hidden if typed == value or (typed.startswith("-") and typed.endswith(value))]
        value = max(ours, key=len, default="")
        arguments.append(redact(typed.removesuffix(value) + hidden[value] if value else generic))
    program = Path(_TYPED[0]).name
    return shlex.join(["loadgen" if program == "__main__.py" else program, *arguments])


def _masked_json(typed: str) -> str:
    with suppress(ValueError, RecursionError):
        value = json.loads(typed)
        return typed if masked(value) == value else json.dumps(masked(value), ensure_ascii=False)
    return MASK


def with_setting[S: Summary](
    summary: S, written: Plan, tried: Plan, catalog: Catalog, transport: str, environment: EnvironmentInfo
) -> S:
    """`written` is the user's plan, and `tried` the one with the entries that passed preflight."""
    target = TargetInfo(
        address=address(written.target),
        transport=transport,
        protocol=catalog.revision,
        client=written.target.client,
        server=catalog.server,
        workload=list(dict.fromkeys(entry.label for entry in tried.workload)),
        children_per_worker=written.target.pool if written.target.is_stdio else None,
    )
    return replace(summary, target=target, plan=shown(written), environment=replace(environment, labels=written.labels))
