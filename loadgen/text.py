"""Text from users and servers, made fit for a message."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

# Controls, format characters (bidi overrides among them), lone surrogates, and line and paragraph separators.
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


def printable(text: str, limit: int = 300) -> str:
    """One line of at most `limit` characters that cannot move a cursor, reorder a screen or fail to encode."""
    line = text[: limit + 1]
    if not line.isprintable():
        line = "".join(
            character.encode("unicode_escape").decode()
            if unicodedata.category(character) in _HIDDEN_CATEGORIES
            else character
            for character in line
        )
    return line if len(line) <= limit else (line[: max(limit - 1, 0)] + "…")[:limit]


def some(items: Sequence[str], most: int, between: str = ", ") -> str:
    """The first few, and how many more there are."""
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return between.join([*items[:most], *more])


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a space before it, that names the nearest choice; empty if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word[:200].lower(), by_lower_case, n=1)
    return f' Did you mean "{printable(by_lower_case[near[0]])}"?' if near else ""
