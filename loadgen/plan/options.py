"""The command line's options, and how they override a plan."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loadgen.plan import retargeting
from loadgen.plan.document import MAX_DEPTH, Document
from loadgen.plan.model import LOAD_KINDS, STEADY_KINDS, Load, Plan, Stage, Target
from loadgen.plan.target import ADDRESSES, HTTP_ONLY, STDIO_ONLY
from loadgen.secrets.credentials import origin


@dataclass(frozen=True, repr=False)
class Options:
    """Each as it was typed, or None. There is no repr, since several may hold credentials."""

    url: str | None = None
    stdio: str | None = None
    server: str | None = None
    tool: str | None = None
    args: str | None = None
    headers: Sequence[str] | None = None
    rate: float | str | None = None
    max: float | str | None = None
    users: int | str | None = None
    run_time_s: float | str | None = None
    spawn_rate: float | str | None = None
    client: str | None = None
    protocol: str | None = None
    ca_file: str | None = None
    pid: int | str | None = None
    labels: Sequence[str] | None = None
    raw: bool | None = None
    sources: Mapping[str, str] = field(default_factory=dict)
    """Where `url`, `stdio` and `headers` were set, if not on the command line: `LOCUST_HOST`, `host in locust.conf`."""
    headers_written_for: str | None = None
    """The URL that the source of `headers` names, even if another has overridden it."""

    @property
    def header_names(self) -> list[str]:
        return [header.partition(":")[0].strip() for header in self.headers or ()]


class _Edit:
    """One mapping of a document, whose changes are credited to the options that make them."""

    def __init__(self, document: Document, place: tuple[str, ...], fields: Any) -> None:
        self._document, self._place = document, place
        # Validation reports a section that is no mapping; changes to it go nowhere.
        self.fields: dict[str, Any] = fields if isinstance(fields, dict) else {}

    def set(self, key: str, value: Any, option: str) -> None:
        if value is not None:
            self.fields[key] = value
            self._document.credit((*self._place, key), option)

    def drop(self, *keys: str) -> None:
        for key in keys:
            self.fields.pop(key, None)

    def below(self, key: str) -> _Edit:
        return _Edit(self._document, (*self._place, key), self.fields.setdefault(key, {}))

    def refuse(self, key: str, option: str, text: str) -> None:
        self._document.credit((*self._place, key), option)
        self._document.mistakes.append(((*self._place, key), text))


def respell(document: Document) -> None:
    """Give the keys that options and host files touch their proper spelling, in copies of their mappings."""
    plan = document.data = Plan.respelled(document.data)
    if isinstance(plan.get("target"), str):
        plan["target"] = {"url": plan["target"]}
    for key, section in (("target", Target), ("load", Load)):
        if isinstance(plan.setdefault(key, {}), dict):
            plan[key] = section.respelled(plan[key])


def override_address(document: Document, options: Options) -> None:
    target = _Edit(document, (), document.data).below("target")
    url_source, stdio_source = options.sources.get("url", "-H"), options.sources.get("stdio", "--mcp-stdio")
    if not options.sources.keys() & {"url", "stdio"}:
        _keep_calls_with_their_server(document, target, options)
    if options.url and options.stdio:
        target.refuse("command", stdio_source, f"A URL is given too, by {url_source}. Keep one.")
    elif options.url:
        if "url" in options.sources and not retargeting.same_url(target.fields.get("url"), options.url):
            _refuse_second_target(document, target, "url", url_source, origin(options.url))
        _override_url(target, options, options.url, url_source)
    elif options.stdio:
        if "stdio" in options.sources and target.fields.get("command") != options.stdio:
            _refuse_second_target(document, target, "command", stdio_source, "a command")
        _override_command(target, options.stdio, stdio_source)
    if options.server:
        _override_server(target, options, options.server)


def _keep_calls_with_their_server(document: Document, target: _Edit, options: Options) -> None:
    if retargeting.is_another_server(target.fields, options.url, options.stdio, options.server):
        kept = document.data | ({"workload": []} if options.tool else {})
        if refusal := retargeting.stranded_in_calls(kept):
            key, option = ("url", "-H") if options.url else ("command", "--mcp-stdio")
            target.refuse(*((key, option) if options.url or options.stdio else ("server", "--mcp-server")), refusal)


def _refuse_second_target(document: Document, target: _Edit, key: str, source: str, named: str) -> None:
    """A file in the folder or a variable left in the shell is too easily forgotten to overrule a plan."""
    if planned := next((address for address in ADDRESSES if address in target.fields), None):
        other = retargeting.described(target.fields)
        other = other if other != named else "another" if key == "command" else "another URL there"
        where = document.origin_of(("target", planned))
        text = (
            f"Two targets are named: {named} here, and {other} in {where}. Remove one, or give it on the command line."
        )
        target.refuse(key, source, text)
        target.fields.clear()


def _override_url(target: _Edit, options: Options, url: str, source: str) -> None:
    if refusal := retargeting.stranded_by_url(target.fields, url, options.header_names):
        target.refuse("url", source, refusal)
    if "url" in target.fields and not retargeting.same_origin(target.fields["url"], url):
        target.drop("transport", "pid", "metrics_url")
        headers = target.below("headers")
        headers.drop(*(name for name in list(headers.fields) if name.lower() == "host"))
    target.drop(*ADDRESSES, "server", *STDIO_ONLY)
    target.set("url", url, source)


def _override_command(target: _Edit, command: str, source: str) -> None:
    if refusal := retargeting.stranded_by_command(target.fields, command):
        target.refuse("command", source, refusal)
    if "url" in target.fields:
        target.drop("metrics_url")
    target.drop(*ADDRESSES, "server", *HTTP_ONLY)
    target.set("command", command, source)


def _override_server(target: _Edit, options: Options, server: str) -> None:
    if "config" not in target.fields:
        text = "This chooses among the servers of a host's file. Name that file, and no other target."
        target.refuse("server", "--mcp-server", text)
        return
    if refusal := retargeting.stranded_by_server(target.fields, server, options.header_names):
        target.refuse("server", "--mcp-server", refusal)
    target.set("server", server, "--mcp-server")


def _keep_headers_with_their_origin(target: _Edit, options: Options) -> None:
    home, url = options.headers_written_for, target.fields.get("url")
    if not (home and url) or retargeting.same_origin(home, url):
        return
    if any(retargeting.is_credential(*header.split(":", 1)) for header in options.headers or () if ":" in header):
        text = (
            f"A credential that was written for {origin(home)} cannot go to {origin(str(url))}. "
            "Give it its own with --mcp-header."
        )
        target.refuse("headers", options.sources["headers"], text)


def override_settings(document: Document, options: Options) -> None:
    plan = _Edit(document, (), document.data)
    _override_target(plan.below("target"), options)
    _override_workload(plan, options)
    _override_load(plan.below("load"), options)
    for label in options.labels or ():
        name, equals, value = label.partition("=")
        if name.strip() and equals:
            plan.below("labels").set(name.strip(), value, "--mcp-label")
        else:
            plan.refuse("labels", "--mcp-label", "Write a label as name=value.")
    plan.set("raw", options.raw or None, "--mcp-raw")


def _override_target(target: _Edit, options: Options) -> None:
    target.set("client", options.client, "--mcp-client")
    target.set("protocol", options.protocol, "--mcp-protocol")
    target.set("pid", options.pid, "--mcp-pid")
    if options.ca_file:
        from_here = options.ca_file if options.ca_file.startswith(("~", "${")) else Path(options.ca_file).absolute()
        target.set("ca_file", str(from_here), "--mcp-ca-file")
    if options.headers and not target.fields.get("headers"):
        target.set("headers", {}, "--mcp-header")
    for header in options.headers or ():
        name, colon, value = (part.strip() for part in header.partition(":"))
        if not colon:
            target.refuse("headers", "--mcp-header", 'Write a header as "Name: value".')
            continue
        headers = target.below("headers")
        headers.drop(*(known for known in list(headers.fields) if known.lower() == name.lower()))
        headers.set(name, value, "--mcp-header")
        if name.lower() == "authorization":
            target.drop("tokens", "oauth")
    _keep_headers_with_their_origin(target, options)


def _override_workload(plan: _Edit, options: Options) -> None:
    if options.tool is None:
        if options.args is not None:
            plan.refuse("workload", "--mcp-args", "Arguments need a tool. Add --mcp-tool NAME.")
        return
    entry: dict[str, Any] = {"tool": options.tool}
    plan.set("workload", [entry], "--mcp-tool")
    if options.args is None:
        return
    advice = """Write a JSON object, in single quotes for the shell: '{"q": "text"}'."""
    try:
        args = json.loads(options.args, object_pairs_hook=_without_repeats)
        if not isinstance(args, dict):
            raise ValueError("not an object")
        _check_depth(args)
        json.dumps(args, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        plan.refuse("workload", "--mcp-args", f"These are not valid arguments ({error}). {advice}")
    else:
        entry["args"] = args


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return dict(pairs)


def _check_depth(value: Any, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH}")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(item, depth + 1)


def _measure(load: dict[str, Any]) -> str | None:
    """Which of rate, concurrency and agents a steady or staged load is given in."""
    stages = load.get("stages")
    if isinstance(stages, list) and stages and isinstance(stages[0], dict):
        load = Stage.respelled(stages[0])
    return next((kind for kind in STEADY_KINDS if kind in load), None)


def _override_load(load: _Edit, options: Options) -> None:
    if options.rate is not None:
        load.drop(*LOAD_KINDS, "max", "max_rate")
        load.set("rate", options.rate, "--mcp-rate")
    elif options.max is not None and (measure := _measure(load.fields)):
        load.drop(*LOAD_KINDS, "duration")
        load.set("knee", measure, "--mcp-max")
    load.set("max", options.max, "--mcp-max")
    if options.users is not None:
        measure = _measure(load.fields)
        if measure == "rate" or "knee" in load.fields or options.max is not None:
            load.set("sessions", options.users, "-u")
        else:
            load.drop(*LOAD_KINDS, "max", "max_rate")
            load.set(measure or "concurrency", options.users, "-u")
            load.fields.setdefault("duration", math.inf)
    load.set("duration", options.run_time_s, "-t")
    load.set("open_rate", options.spawn_rate, "-r")


def looks_like_url(word: str) -> bool:
    """Also where the scheme was forgotten, so that the message is about a URL and not about a missing file."""
    return " " not in word and (
        "://" in word or word.startswith(("localhost", "127.")) or word.endswith(("/mcp", "/sse"))
    )
