"""The mistakes in a workload that can be found without calling anything."""

from loadgen.errors import CannotStart
from loadgen.plan.model import Entry, Plan
from loadgen.protocol.catalog import Catalog, hinted
from loadgen.protocol.revision import HANDSHAKE_REVISIONS, STATELESS_REVISION
from loadgen.text import did_you_mean, printable
from loadgen.workload.data.table import DataTable
from loadgen.workload.flow import CompiledFlow
from loadgen.workload.headers import Headers
from loadgen.workload.requests import RequestBuilder, calls_in
from loadgen.workload.template.sources import USAGE, ValueSources
from loadgen.workload.tools import task_support


def check_templates(plan: Plan, tables: dict[str, DataTable]) -> None:
    """Raises CannotStart with every mistake in the plan's templates. It needs no server."""
    refuse([mistake for _, mistake in template_mistakes(plan, Catalog(), tables, plan.target.headers)])


def refuse(mistakes: list[str]) -> None:
    if mistakes:
        raise CannotStart("\n".join(dict.fromkeys(mistakes)))


def template_mistakes(
    plan: Plan, catalog: Catalog, tables: dict[str, DataTable], headers: dict[str, str]
) -> list[tuple[int | None, str]]:
    """Each with the index of its entry, or None for a mistake that all entries share."""
    sources = ValueSources(tables)
    in_headers = Headers(headers, sources).templates
    shared = [f"target: {mistake}" for mistake in in_headers.mistakes]
    shared += [
        f"data.{name}: this is the name of a built-in value. Choose another." for name in tables if name in USAGE
    ]
    if not plan.workload:
        shared += [
            f"data.{name}: a `once` table in a header needs a workload, so that preflight knows how many rows to take."
            for name in in_headers.rows
            if tables[name].order == "once"
        ]
    found: list[tuple[int | None, str]] = [(None, mistake) for mistake in shared]
    for index, entry in enumerate(plan.workload):
        flow = CompiledFlow(entry, catalog, sources, {})
        calls = flow.calls or {"": RequestBuilder(entry, catalog, sources, {})}
        for where, call in calls.items():
            taken = [name for name in call.entry.save if name in tables or name in USAGE]
            mistakes = [f"save.{name}: this is the name of a table or a built-in value." for name in taken]
            found += [(index, f"workload[{index}]{where}.{mistake}") for mistake in call.templates.mistakes + mistakes]
    return found


def catalog_mistakes(entry: Entry, catalog: Catalog) -> list[str]:
    mistakes = []
    for call in calls_in(entry):
        named = ("tool", call.tool, catalog.tools_by_name), ("prompt", call.prompt, catalog.prompts_by_name)
        for kind, name, offered in named:
            if name and offered and name not in offered:
                hint = did_you_mean(name, list(offered)) or f" It lists: {printable(', '.join(offered))}."
                mistakes.append(f'the server has no {kind} "{printable(name)}".{hint}')
                break
        else:
            if mistake := _revision_mistake(call, catalog):
                mistakes.append(mistake)
            if call.retry and call.retry.attempts > 1 and not (call.idempotency_key or is_repeatable(call, catalog)):
                mistakes.append(
                    f'a retry could make "{printable(call.label)}" act twice, as it is not marked read-only or '
                    "idempotent. Name its `idempotency_key` argument, or remove `retry`."
                )
    return mistakes


def _revision_mistake(call: Entry, catalog: Catalog) -> str | None:
    revision = catalog.revision
    if revision == STATELESS_REVISION and call.method == "ping":
        return f"revision {revision} has no ping. Use server/discover, or name an earlier one in target.protocol."
    if revision not in HANDSHAKE_REVISIONS:
        return None
    if call.method == "server/discover":
        return f"revision {revision} has no server/discover. Use ping."
    # A server that has no tasks ignores the request for one, and plain calls would be reported as tasks.
    support = task_support(catalog.tool(call.tool or ""))
    if call.task and ("tasks" not in catalog.capabilities or support not in ("optional", "required")):
        return f'the server does not run "{printable(call.label)}" as a task. Remove `task`.'
    return None


def is_repeatable(entry: Entry, catalog: Catalog) -> bool:
    """Whether running the entry a second time changes nothing more."""
    return all_tools_marked(entry, catalog, "readOnlyHint", "idempotentHint")


def all_tools_marked(entry: Entry, catalog: Catalog, *hints: str) -> bool:
    tools = [catalog.tool(call.tool) or {} for call in calls_in(entry) if call.tool]
    return all(any(hinted(tool, hint) for hint in hints) for tool in tools)
