"""From a file and the command line's options to a validated plan."""

import copy
from pathlib import Path
from typing import Any

from loadgen.errors import CannotStart
from loadgen.plan import hosts
from loadgen.plan.document import Document, parse_document, read_bytes
from loadgen.plan.model import Plan
from loadgen.plan.options import Options
from loadgen.plan.options.overrides import normalize_document, override_address, override_settings
from loadgen.plan.values import absolute, text
from loadgen.secrets.variables import escaped
from loadgen.text import printable


def load_plan(path: Path | None, options: Options) -> Plan:
    """The plan in `path`, which may also be a host's own configuration file, with `options` laid over it."""
    if path is None:
        return _finished(Document({}, "options"), Path(), options)
    if str(path).startswith(("http:/", "https:/")):
        raise CannotStart("A plan is a file, not a URL. Give a server's URL with -H.")
    path = path.expanduser()
    content = read_bytes(path, hosts.MAX_BYTES)
    if hosts.is_host_file(content):
        return _finished(Document({"target": {"config": str(path)}}, str(path)), Path(), options)
    return _finished(parse_document(content, str(path)), path.parent, options)


def plan_from(document: dict[str, Any], base: Path, source: str) -> Plan:
    """The plan that `document` describes. Paths are relative to `base`; mistakes are put down to `source`."""
    return _finished(Document(copy.deepcopy(document), source), base, Options())


def _finished(document: Document, base: Path, options: Options) -> Plan:
    if not isinstance(document.data, dict):
        raise CannotStart(f"{printable(document.source)}: A plan is a mapping, with keys such as target and load.")
    normalize_document(document)
    override_address(document, options)
    if isinstance(target := document.data["target"], dict):
        _read_host_file(document, target, base)
        if "command" in target and not options.stdio:
            target.setdefault("cwd", escaped(str(base.absolute())))
    override_settings(document, options)
    return document.validated(Plan, base)


def _read_host_file(document: Document, target: dict[str, Any], base: Path) -> None:
    """Replace `config` and `server` by what they stand for. The plan's own settings win."""
    if not isinstance(target.get("config"), str) or "url" in target or "command" in target:
        return
    try:
        path = Path(absolute(target["config"], base))
        found = hosts.read_server(path, text(target["server"]) if "server" in target else None, base)
    except (CannotStart, ValueError) as error:
        if target["config"] == document.source:
            # The file was given in place of a plan, so the user wrote no key to point at.
            raise CannotStart(str(error)) from None
        document.mistakes.append((("target", "server" if "server" in target else "config"), str(error)))
        return
    del target["config"]
    target.pop("server", None)
    for key, value in found.items():
        if key not in target:
            target[key] = value
            document.set_origin(("target", key), str(path))
        elif key in ("headers", "env") and isinstance(target[key], dict):
            spelling = str.lower if key == "headers" else str
            replaced = set(map(spelling, target[key]))
            target[key] = {name: item for name, item in value.items() if spelling(name) not in replaced} | target[key]
