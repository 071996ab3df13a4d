"""How options override a plan, before it is validated. A mistake is then put down to the option that made it."""

import json
import math
from pathlib import Path
from typing import Any

from loadgen.plan.credentials import origin
from loadgen.plan.document import MAX_DEPTH, Document
from loadgen.plan.model import LOAD_KINDS, STEADY_KINDS, Load, Plan, Stage, Target
from loadgen.plan.options import Options
from loadgen.plan.options.retargeting import credentials_refusal, described, is_credential, same_origin, same_url
from loadgen.plan.target import ADDRESSES, HTTP_ONLY, STDIO_ONLY

_SEARCH_LIMITS = ("max", "max_rate", "hold", "budget")


class _Edit:
    """One mapping of a document. `option` is always the name of a field of `Options`."""

    def __init__(self, document: Document, options: Options, path: tuple[str, ...] = (), fields: Any = None) -> None:
        self.document, self.options, self._path = document, options, path
        fields = fields if path else document.data
        # Validation reports a section that is no mapping; changes to it go nowhere.
        self.fields: dict[str, Any] = fields if isinstance(fields, dict) else {}

    def set(self, key: str, option: str, value: Any = None) -> None:
        """To `value`, or else to the option's own, if it was given."""
        if (value := getattr(self.options, option) if value is None else value) is not None:
            self.fields[key] = value
            self.document.set_origin((*self._path, key), self.options.source_of(option))

    def drop(self, *keys: str) -> None:
        for key in keys:
            self.fields.pop(key, None)

    def drop_header(self, name: str) -> None:
        headers = self.below("headers")
        headers.drop(*(known for known in list(headers.fields) if known.lower() == name.lower()))

    def below(self, key: str) -> _Edit:
        return _Edit(self.document, self.options, (*self._path, key), self.fields.setdefault(key, {}))

    def refuse(self, key: str, option: str, text: str) -> None:
        self.document.set_origin((*self._path, key), self.options.source_of(option))
        self.document.mistakes.append(((*self._path, key), text))


def normalize_document(document: Document) -> None:
    """Give the keys that options and host files touch their proper spelling, in copies of their mappings."""
    plan = document.data = Plan.normalize_keys(document.data)
    if isinstance(plan.get("target"), str):
        plan["target"] = {"url": plan["target"]}
    for key, section in (("target", Target), ("load", Load)):
        if isinstance(plan.setdefault(key, {}), dict):
            plan[key] = section.normalize_keys(plan[key])


def override_address(document: Document, options: Options) -> None:
    target = _Edit(document, options).below("target")
    key, option = ("url", "url") if options.url else ("command", "stdio") if options.stdio else ("server", "server")
    if options.url and options.stdio:
        target.refuse("command", "stdio", f"A URL is given too, by {options.source_of('url')}. Keep one.")
        return
    if conflict := _second_target(target, key, option):
        target.refuse(key, option, conflict)
        target.fields.clear()
    elif refusal := credentials_refusal(document.data, target.fields, options):
        target.refuse(key, option, refusal)
    if options.url:
        if "url" in target.fields and not same_origin(target.fields["url"], options.url):
            target.drop("transport", "pid", "metrics_url")
            target.drop_header("Host")
        target.drop(*ADDRESSES, "server", *STDIO_ONLY)
    elif options.stdio:
        if "url" in target.fields:
            target.drop("metrics_url")
        target.drop(*ADDRESSES, "server", *HTTP_ONLY)
    if options.server and "config" not in target.fields:
        target.refuse(
            "server", "server", "This chooses a server of a host's file. Name that file, and no other target."
        )
    if key != "server" or "config" in target.fields:
        target.set(key, option)


def _second_target(target: _Edit, key: str, option: str) -> str | None:
    """A file in the folder or a variable left in the shell is too easily forgotten to overrule a plan."""
    value, planned = getattr(target.options, option), next((each for each in ADDRESSES if each in target.fields), None)
    is_typed = option not in target.options.sources
    if is_typed or not (value and planned) or key == "server" or same_url(target.fields.get(key), value):
        return None
    named, other = described({key: value}), described(target.fields)
    other = other if other != named else "another" if key == "command" else "another URL there"
    where = target.document.origin_of(("target", planned))
    return f"Two targets are named: {named} here, and {other} in {where}. Remove one, or give it on the command line."


def override_settings(document: Document, options: Options) -> None:
    plan = _Edit(document, options)
    target = plan.below("target")
    for name in ("client", "protocol", "pid"):
        target.set(name, name)
    if options.ca_file:
        from_here = options.ca_file if options.ca_file.startswith(("~", "${")) else Path(options.ca_file).absolute()
        target.set("ca_file", "ca_file", str(from_here))
    _override_headers(target, options)
    _override_workload(plan, options)
    _override_load(plan.below("load"), options)
    for label in options.labels or ():
        name, equals, value = label.partition("=")
        if name.strip() and equals:
            plan.below("labels").set(name.strip(), "labels", value)
        else:
            plan.refuse("labels", "labels", "Write a label as name=value.")
    if options.raw:
        plan.set("raw", "raw")


def _override_headers(target: _Edit, options: Options) -> None:
    home, url = options.headers_written_for, target.fields.get("url")
    if options.headers and not target.fields.get("headers"):
        target.set("headers", "headers", {})
    for header in options.headers or ():
        name, colon, value = (part.strip() for part in header.partition(":"))
        if not colon:
            target.refuse("headers", "headers", 'Write a header as "Name: value".')
        elif home and url and not same_origin(home, url) and is_credential(name, value):
            text = f"A credential that was written for {origin(home)} cannot go to {origin(str(url))}."
            target.refuse("headers", "headers", f"{text} Give it its own with --mcp-header.")
        else:
            target.drop_header(name)
            target.below("headers").set(name, "headers", value)
            if name.lower() == "authorization":
                target.drop("tokens", "oauth")


def _override_workload(plan: _Edit, options: Options) -> None:
    if options.tool is None:
        if options.args is not None:
            plan.refuse("workload", "args", "Arguments need a tool. Add --mcp-tool NAME.")
        return
    entry: dict[str, Any] = {"tool": options.tool}
    plan.set("workload", "tool", [entry])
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
        plan.refuse("workload", "args", f"These are not valid arguments ({error}). {advice}")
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
        load = Stage.normalize_keys(stages[0])
    return next((kind for kind in STEADY_KINDS if kind in load), None)


def _override_load(load: _Edit, options: Options) -> None:
    if options.rate is not None:
        load.drop(*LOAD_KINDS, *_SEARCH_LIMITS)
        load.set("rate", "rate")
    elif options.max is not None and (measure := _measure(load.fields)):
        load.drop(*LOAD_KINDS, "duration")
        load.set("knee", "max", measure)
    load.set("max", "max")
    if options.users is not None:
        measure = _measure(load.fields)
        is_search = "knee" in load.fields or options.max is not None or (options.budget and not measure)
        if measure == "rate" or is_search:
            load.set("sessions", "users")
        else:
            load.drop(*LOAD_KINDS, *_SEARCH_LIMITS)
            load.set(measure or "concurrency", "users")
            load.fields.setdefault("duration", math.inf)
    load.set("budget", "budget")
    load.set("duration", "run_time_s")
    load.set("open_rate", "spawn_rate")
