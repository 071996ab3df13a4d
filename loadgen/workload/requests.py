"""Turning one entry of the plan into requests. Whatever can be decided once is decided here, not for each call."""

import re
from collections.abc import Callable, Collection
from functools import partial
from itertools import cycle, repeat
from random import Random
from types import MethodType
from typing import Any

lazy from uritemplate import URITemplate

from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Check, Json, Request, Retry
from loadgen.reference.results import SERVER_NAME, expected_text
from loadgen.workload.generate.arguments import Generated, generate_checked
from loadgen.workload.generate.pool import POOL, ArgumentSet, Pool, drawing, pool_in
from loadgen.workload.generate.serials import slots_in
from loadgen.workload.headers import compiled_headers
from loadgen.workload.results.default_checks import ResultTest, default_test, output_schema
from loadgen.workload.results.expect import entry_check, exact_text
from loadgen.workload.schema import Schema
from loadgen.workload.spliced import spliced_requests
from loadgen.workload.template.render import Compiled, Scope, Templates, compiled_object, renderer
from loadgen.workload.template.sources import Constant, ValueSources
from loadgen.workload.template.syntax import expressions
from loadgen.workload.values import as_text, listing, mapping

POOL_SIZE = 16

_URI_VARIABLES = re.compile(r"(?<!\{)\{[^{}]+\}(?!\})")
_DRAWN_ARGUMENTS = "(arguments)"


class RequestBuilder:
    def __init__(
        self,
        entry: Entry,
        catalog: Catalog,
        sources: ValueSources,
        headers: dict[str, str],
        variables: Collection[str] = (),
    ) -> None:
        self.entry, self._catalog = entry, catalog
        self.templates = templates = Templates(sources, variables)
        self._serials = sources.serials
        self._pool = pool_in(entry.args or {})
        if entry.args is None and (pool := generated_for(entry, catalog, sources.seed)[1]):
            self._pool = [each.without_trial() for each in pool]
        self._params = self._request_params(self._arguments(catalog), catalog)
        self._headers = compiled_headers(headers, templates)
        templates.in_expectations = True
        self._test = entry_check(entry, templates, catalog.tool(entry.tool or ""))
        self._is_reference = bool(entry.tool) and catalog.server.get("name") == SERVER_NAME
        self._is_fixed = not (templates.rows or templates.variables_read or templates.draws.keys() - {_DRAWN_ARGUMENTS})
        """Nothing changes from call to call but generated arguments."""

    def in_flow(self) -> Callable[[Scope], Request]:
        """Makes a request from a scope that holds the flow's rows and variables, and that it may write to."""
        if self._is_fixed and not self.entry.save:
            make = self.maker()
            return lambda scope: make()
        return self._builder(self.templates.draws)

    def maker(self) -> Callable[[], Request]:
        """Makes the requests of an entry that is not part of a flow."""
        build = self._builder(self.templates.rows | self.templates.draws)
        if not self._is_fixed:
            return build
        pool = self._pool or [ArgumentSet({}, [])]
        if not any(each.slots for each in pool):
            return cycle([build() for _ in pool]).__next__
        entry, catalog = self.entry, self._catalog
        may_splice = entry.tool and not (self._test or self._headers or entry.progress or self._is_reference)
        if not may_splice or "x-mcp-header" in as_text(input_schema(entry, catalog)):
            return build
        requests = [spliced_requests(build(), each, self._serials) if each.slots else repeat(build()) for each in pool]
        return map(next, cycle(requests)).__next__

    def _builder(self, draw_by_key: dict[str, Callable[[], Any]]) -> Callable[..., Request]:
        entry, test, draws = self.entry, self._test, list(draw_by_key.items())
        method, name, progress, task = method_of(entry), entry.label, entry.progress, entry.task
        retry = Retry(entry.retry.attempts, entry.retry.backoff) if entry.retry else None
        render_params = renderer(self._params)
        render_headers = None if self._headers is None else renderer(self._headers)
        is_reference = self._is_reference
        default = default_test(method, checked_schema(entry, self._catalog), guess=entry.expect is None)

        def build(scope: Scope | None = None) -> Request:
            if scope is None:
                scope = {}
            for key, draw in draws:
                scope[key] = draw()
            params = render_params(scope)
            # A bound method is cheaper than a partial, to make and to call.
            check: Check | None = MethodType(test, scope) if test else None
            if is_reference:
                check = _reference_check(params, check)
            if default:
                check = partial(_default_then_own, default, params, check) if check else MethodType(default, params)
            headers = render_headers(scope) if render_headers else None
            return Request(method, params, name, check, progress, task, retry, headers)

        return build

    def _arguments(self, catalog: Catalog) -> Compiled:
        entry, templates = self.entry, self.templates
        schema = Schema(input_schema(entry, catalog))
        key = {entry.idempotency_key: "{{ idempotency_key }}"} if entry.idempotency_key else {}
        if self._pool is None:
            return templates.value((entry.args or {}) | key, "args", schema)
        templates.draws[_DRAWN_ARGUMENTS] = drawing(self._pool, self._serials.__next__)
        render_key = renderer(templates.value(key, "idempotency_key"))
        return lambda scope: scope[_DRAWN_ARGUMENTS] | render_key(scope)

    def _request_params(self, arguments: Compiled, catalog: Catalog) -> Compiled:
        entry = self.entry
        if entry.resource:
            return self._resource(entry.resource, arguments)
        if entry.complete:
            return self._completion(entry.complete, arguments, catalog)
        if not (name := entry.tool or entry.prompt):
            return arguments
        if entry.prompt:
            arguments = _applied(lambda given: {key: as_text(value) for key, value in given.items()}, arguments)
        if isinstance(arguments, Constant):
            return Constant({"name": name, "arguments": arguments.value})
        render = arguments
        return lambda scope: {"name": name, "arguments": render(scope)}

    def _resource(self, uri: str, arguments: Compiled) -> Compiled:
        if not (variables := uri_variables(uri)):
            if self.entry.args:
                self.templates.mistakes.append("args: the URI has no {variable} to fill; remove them")
            return compiled_object({"uri": self.templates.text(uri, "resource")})
        if any(expressions(uri)):
            self.templates.mistakes.append("resource: in a URI template, {{ templates }} belong in args")
        if self._pool is None:
            given = set(self.entry.args or {})
            needed = uri_variables(re.sub(r"\{[?&;/#.][^{}]*\}", "", uri))
            self.templates.mistakes += [f"args.{name}: the URI needs this" for name in needed if name not in given]
            self.templates.mistakes += [f"args.{name}: the URI has no such variable" for name in given - set(variables)]
        template = URITemplate(uri)
        return _applied(lambda given: {"uri": template.expand(_uri_values(given))}, arguments)

    def _completion(self, subject: str, arguments: Compiled, catalog: Catalog) -> Compiled:
        is_prompt = subject in catalog.prompts_by_name or not re.search(r"://|\{", subject)
        reference = {"type": "ref/prompt", "name": subject} if is_prompt else {"type": "ref/resource", "uri": subject}
        if not self.entry.args:
            self.templates.mistakes.append("args: name the argument to complete and what is typed so far")

        def params(given: Json) -> Json:
            *settled, (name, value) = [(key, as_text(value)) for key, value in given.items()] or [("", "")]
            context = {"context": {"arguments": dict(settled)}} if settled else {}
            return {"ref": reference, "argument": {"name": name, "value": value}, **context}

        return _applied(params, arguments)


def method_of(entry: Entry) -> str:
    if entry.tool:
        return "tools/call"
    if entry.resource:
        return "resources/read"
    if entry.prompt:
        return "prompts/get"
    return "completion/complete" if entry.complete else entry.method or ""


def calls_in(entry: Entry) -> list[Entry]:
    """The entry itself, or every call of its flow."""
    inner = entry.inner
    return [call for step in inner for call in calls_in(step)] if inner else [entry] if method_of(entry) else []


def templates_in(entry: Entry) -> list[Any]:
    """Every value of an entry that may hold a template."""
    return [
        [call.resource, None if POOL in (call.args or {}) else call.args, call.expect and call.expect.model_dump()]
        for call in calls_in(entry)
    ]


def uri_variables(uri: str) -> list[str]:
    groups = _URI_VARIABLES.findall(re.sub(r"\{\{(?!\{).*?\}\}", "", uri))
    return [name for group in groups for name in re.findall(r"(?<![:\w])\w[\w.%]*", group)]


def input_schema(entry: Entry, catalog: Catalog) -> Json:
    """The schema of an entry's arguments. Those of a prompt or a URI template are strings."""
    if entry.tool:
        return mapping(mapping(catalog.tool(entry.tool)).get("inputSchema"))
    if entry.resource:
        wanted = [{"name": name, "required": True} for name in uri_variables(entry.resource)]
        return _of_strings(wanted) if entry.args is None else {}
    return _of_strings(listing(mapping(catalog.prompts_by_name.get(entry.prompt or "")).get("arguments")))


def checked_schema(entry: Entry, catalog: Catalog) -> Json | None:
    """The output schema that an entry's results are held to."""
    if entry.expect and entry.expect.output_schema is False:
        return None
    return output_schema(catalog.tool(entry.tool or ""))


def generated_for(entry: Entry, catalog: Catalog, seed: int) -> tuple[Generated, Pool | None]:
    """There is no pool where the user gave arguments, or there is no schema."""
    if entry.args is not None or not (schema := input_schema(entry, catalog)):
        return Generated([{}]), pool_in(entry.args or {})
    generated = generate_checked(schema, Random(f"{seed} {entry.label}"), POOL_SIZE)
    slots = slots_in(schema, generated.sets) if generated.sets != [{}] else [[]]
    return generated, list(map(ArgumentSet, generated.sets, slots, strict=True))


def _of_strings(arguments: list[Any]) -> Json:
    described = [argument for argument in arguments if isinstance(mapping(argument).get("name"), str)]
    members = {each["name"]: {"type": "string", "description": as_text(each.get("description"))} for each in described}
    required = [each["name"] for each in described if each.get("required")]
    return {"type": "object", "properties": members, "required": required} if described else {}


def _uri_values(given: Json) -> Json:
    return {key: value if isinstance(value, list | dict | None) else as_text(value) for key, value in given.items()}


def _applied(function: Callable[[Any], Any], compiled: Compiled) -> Compiled:
    if isinstance(compiled, Constant):
        return Constant(function(compiled.value))
    return lambda scope: function(compiled(scope))


def _default_then_own(default: ResultTest, params: Json, check: Check, result: Json) -> str | Failure | None:
    """`check` also saves values, which `finally` may need even from a result that breaks its schema."""
    failure = default(params, result)
    if failure and failure.kind == Kind.ERROR_TEXT:
        return failure
    complaint = check(result)
    return failure or complaint


def _reference_check(params: Json, then: Check | None) -> Check | None:
    if (wanted := expected_text(params["name"], params["arguments"])) is None:
        return then
    check = partial(exact_text, wanted)
    return check if then is None else lambda result: check(result) or then(result)
