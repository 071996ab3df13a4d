"""A server that is a Python function, and shorthands for plans that call it."""

import json
from pathlib import Path

from loadgen.plan.loading import plan_from
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, Kind
from loadgen.workload.mix import Mix
from loadgen.workload.preflight.entries import try_entries
from loadgen.workload.preflight.mistakes import check_templates
from loadgen.workload.tables import read_tables, reserve_for_preflight


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def tool(name, hint="readOnlyHint", /, **properties):
    """Each property is required, and is a schema or the name of a type."""
    schemas = {key: {"type": each} if isinstance(each, str) else each for key, each in properties.items()}
    schema = {"type": "object", "properties": schemas, "required": list(schemas)}
    return {"name": name, "inputSchema": schema, "annotations": {hint: True} if hint else {}}


class Scripted:
    def __init__(self, answer=lambda request: text(request.params)):
        self.answer = answer
        self.now_s = 0.0
        self.requests, self.batches, self.pauses = [], [], []

    def call(self, request):
        self.requests.append(request)
        result = self.answer(request)
        if isinstance(result, Failure):
            raise result
        if request.check and (complaint := request.check(result)):
            raise complaint if isinstance(complaint, Failure) else Failure(Kind.EXPECTATION, complaint)
        return result

    def gather(self, requests):
        self.batches.append(len(requests))
        results, failures = [], []
        for request in requests:
            try:
                results.append(self.call(request))
            except Failure as failure:
                failures.append(failure)
        if failures:
            raise failures[0]
        return results

    def think(self, seconds):
        self.pauses.append(seconds)

    def clean_up(self):
        self.cleaned_up_at = len(self.requests)

    @property
    def arguments(self):
        return [request.params.get("arguments") for request in self.requests]


def plan_of(*entries, headers=None, **sections):
    target = {"url": "http://127.0.0.1/mcp", "headers": headers or {}}
    return plan_from({"target": target, **({"workload": list(entries)} if entries else {}), **sections}, Path(), "plan")


def workload_of(plan, *tools, catalog=None, tables=None, entries=None, seed=0, worker=0, workers=1, run_id="run"):
    tables = read_tables(plan) if tables is None else tables
    check_templates(plan, tables)
    return Mix(
        entries or plan.workload,
        catalog or Catalog(tools=list(tools)),
        {name: table.for_worker(worker, workers) for name, table in tables.items()},
        seed=seed,
        worker=worker,
        workers=workers,
        run_id=run_id,
        headers=plan.target.headers,
    )


def arguments_of(workload, iterations):
    return [workload.next().params["arguments"] for _ in range(iterations)]


def tried(plan, server, *tools, catalog=None, **options):
    tables, _ = reserve_for_preflight(plan, read_tables(plan))
    catalog = catalog or Catalog(tools=list(tools))
    return try_entries(
        plan, catalog, tables, server, run_id="run", headers=plan.target.headers, clock=lambda: server.now_s, **options
    )
