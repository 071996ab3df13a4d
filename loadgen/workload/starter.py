"""The commented plan that `loadgen init` writes. What the server said stays a comment or a quoted string."""

import math
from random import Random
from typing import Any

import yaml

from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog, hinted
from loadgen.protocol.request import Json
from loadgen.secrets.masking import holds_credential
from loadgen.text import printable
from loadgen.workload.generate.arguments import generate_checked
from loadgen.workload.generate.pool import POOL
from loadgen.workload.requests import input_schema
from loadgen.workload.template.syntax import escaped
from loadgen.workload.tools import needs_task, reason_to_avoid
from loadgen.workload.values import mapping

_MAX_OTHERS = 10

_ENDING = """\
# Rows for templates such as "{{ queries.text }}", from CSV, JSON or JSON Lines:
# data:
#   queries: queries.csv

# With no load named, a run searches for the highest rate that the server sustains. For a steady run instead:
# load: {rate: 100, duration: 30s}

# What the run must meet:
# slo: {p99: 250ms, errors: 1%}
"""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_mapping(self, tag: str, mapping: Any, flow_style: bool | None = None) -> yaml.MappingNode:
        node = super().represent_mapping(tag, mapping, flow_style)
        for key, _ in node.value:
            if key.value.isidentifier() and key.value.isascii():
                key.style = None
        return node


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"'))


def starter_plan(
    target: dict[str, Any], catalog: Catalog, problems: dict[str, str], entries: list[Entry] | None = None
) -> str:
    """`problems` says why preflight left tools out. With its `entries`, the examples are arguments that worked."""
    worked = {entry.tool: entry.args[POOL][0] for entry in entries or [] if entry.args and POOL in entry.args}
    active: list[str] = []
    left_out: list[str] = []
    writing: list[str] = []
    for tool in catalog.tools:
        if not hinted(tool, "readOnlyHint"):
            writing += tool_lines(tool)
        elif problem := problems.get(tool["name"]) or reason_to_avoid(tool):
            left_out += tool_lines(tool, f"Left out: {problem}")
        else:
            active += tool_lines(tool, arguments=worked.get(tool["name"]))
    server = " ".join(str(catalog.server[key]) for key in ("name", "version") if key in catalog.server)
    lines = [f"# A load test of {_remark(server) or 'an MCP server'}. Run it with `loadgen run` and this file's name."]
    lines += ["", "target:", *(f"  {key}: {_written(value)}" for key, value in target.items()), ""]
    lines += ["# Remove `args` to have varied ones generated. Add `weight: 5` to call an entry five times as often,"]
    lines += ["# and `expect: {contains: some text}` to count a wrong result as a failure.", "workload:"]
    lines += active or [
        "  # No tool could be chosen, so this is a placeholder until you pick some.",
        "  - method: tools/list",
    ]
    for title, section in (
        ("Read-only tools that need a choice or real arguments from you", left_out),
        ("Tools that may write. A run calls them thousands of times", writing),
        ("Resources", _resource_lines(catalog)),
        ("Prompts", _prompt_lines(catalog)),
    ):
        if section:
            lines += ["", f"  # --- {title} ---", *(f"  # {line[2:]}" for line in section)]
    return "\n".join([*lines, "", _ENDING])


def tool_lines(tool: Json, note: str = "", arguments: Json | None = None) -> list[str]:
    """A tool as an entry of a plan, with example arguments."""
    if arguments is None:
        arguments = _example(mapping(tool.get("inputSchema")))
    lines = _entry_lines("tool", tool["name"], tool, arguments)
    if note:
        lines.insert(1, f"    # {_remark(note, 400)}")
    return lines + ["    task: true"] * needs_task(tool)


def _resource_lines(catalog: Catalog) -> list[str]:
    lines = []
    for resource in catalog.resources[:_MAX_OTHERS]:
        if isinstance(uri := resource.get("uri"), str) and not holds_credential(uri):
            lines += _entry_lines("resource", escaped(uri), resource, {})
    for template in catalog.resource_templates[:_MAX_OTHERS]:
        if (
            isinstance(uri := template.get("uriTemplate"), str)
            and uri
            and "{{" not in uri
            and not holds_credential(uri)
        ):
            lines += _entry_lines("resource", uri, template, _example(input_schema(Entry(resource=uri), catalog)))
    return lines + _more(catalog.resources, catalog.resource_templates)


def _prompt_lines(catalog: Catalog) -> list[str]:
    lines = []
    for prompt in catalog.prompts[:_MAX_OTHERS]:
        if name := prompt["name"]:
            lines += _entry_lines("prompt", name, prompt, _example(input_schema(Entry(prompt=name), catalog)))
    return lines + _more(catalog.prompts)


def _more(*listed: list[Json]) -> list[str]:
    more = sum(len(items[_MAX_OTHERS:]) for items in listed)
    return [f"  # and {more} more"] if more else []


def _entry_lines(kind: str, name: str, described: Json, arguments: Json) -> list[str]:
    about = _remark(str(described.get("description") or "").split(". ")[0], 70)
    lines = [f"  - {kind}: {_written(name)}" + (f"  # {about}" if about else "")]
    return [*lines, f"    args: {_written(escaped(arguments))}"] if arguments else lines


def _example(schema: Json) -> Json:
    return generate_checked(schema, Random(0), 1).sets[0]


def _written(value: Any) -> str:
    """On one line, so that a `#` before it makes all of it a comment."""
    return yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=math.inf).strip()[1:-1]


def _remark(text: str, limit: int = 100) -> str:
    # YAML refuses these two code points even in a comment.
    return printable(" ".join(text[:2000].split()), limit).replace("\ufffe", "?").replace("\uffff", "?")
