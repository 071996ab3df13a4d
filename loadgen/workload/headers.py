"""The target's headers that hold templates."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from loadgen.workload.data.table import DataTable
from loadgen.workload.template.render import Compiled, Templates, compiled_object, renderer
from loadgen.workload.template.sources import Constant, ValueSources
from loadgen.workload.values import as_text

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class Headers:
    """For requests that belong to no entry. An entry compiles them itself, so that they share its rows."""

    def __init__(self, headers: dict[str, str], sources: ValueSources) -> None:
        self.templates = Templates(sources)
        self._cursors = sources.cursors
        self._compiled = compiled_headers(headers, self.templates)

    def for_session(self) -> dict[str, str]:
        """For the requests that open, hold and close one session. They use up no row."""
        return self._rendered({name: self._cursors[name].peek_row for name in self.templates.rows})

    def for_call(self) -> dict[str, str] | None:
        """Raises OutOfData."""
        return None if self._compiled is None else self._rendered(self.templates.rows)

    def _rendered(self, rows: Mapping[str, Callable[[], Any]]) -> dict[str, str]:
        scope = {key: draw() for key, draw in {**rows, **self.templates.draws}.items()}
        return dict(renderer(self._compiled or Constant({}))(scope))


def session_headers(headers: dict[str, str], tables: dict[str, DataTable], run_id: str) -> Callable[[], dict[str, str]]:
    """For sessions that are opened before the load."""
    return Headers(headers, ValueSources(tables, run_id=run_id)).for_session


def compiled_headers(headers: dict[str, str], templates: Templates) -> Compiled | None:
    values = {
        name: templates.text(value, f"header {name}", _header_text) for name, value in headers.items() if "{{" in value
    }
    return compiled_object(values) if values else None


def _header_text(value: Any) -> str:
    """A control character could end the header and begin another, so it is percent-encoded."""
    text = as_text(value)
    if text.isprintable():
        return text
    return _CONTROLS.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)
