"""`${NAME}` references, which each worker fills from its own environment, and `{{ templates }}`, which it does not."""

import re
from collections.abc import Callable

REFERENCE = re.compile(r"\$\$\{|\$\{(?:env:)?(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}", re.ASCII)
TEMPLATE = re.compile(r"\{\{[^{}]*\}\}")


def escaped(text: str) -> str:
    """The text in a form that `expanded` gives back unchanged."""
    return text.replace("${", "$${")


def expanded(text: str, value_of: Callable[[str, str | None], str]) -> str:
    """Replace each reference by `value_of(name, default)`."""
    return REFERENCE.sub(lambda match: value_of(match["name"], match["default"]) if match["name"] else "${", text)


def literal_part(text: str) -> str:
    """What the text itself gives away: everything but its references, with their defaults."""
    return expanded(text, lambda name, default: default or "")


def names_in(text: str) -> list[str]:
    return [match["name"] for match in REFERENCE.finditer(text) if match["name"]]
