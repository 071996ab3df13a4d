"""Markdown in which text from users and servers stays text.

A backslash does not stop GitHub from making a link of a URL or a notification of an @name. A code span does, so every
word that could be markup is set as code.
"""

import re
from collections.abc import Iterable, Sequence

from loadgen.report.blocks import Cards, Cell, Prose, Table, TextBlock, plain, sentence
from loadgen.text import printable

MOST_ROWS = 60
"""Of one table. A comment on a pull request holds 65,536 characters."""
_LONGEST_TEXT = 1000
_LONGEST_CELL = 200
_SPAN_OR_WORD = re.compile(r"(?P<span>`[^`]+`[.,;:]?(?!\S))|\S+")
_MARKUP = re.compile(r"[\\`*_~\[\]<>&@#$|]|:\S|www\.", re.IGNORECASE)


def text(words: str, limit: int = _LONGEST_TEXT) -> str:
    return _SPAN_OR_WORD.sub(_inert, printable(words, limit).strip())


def _inert(match: re.Match[str]) -> str:
    word = match[0].rstrip(".,;:")
    if match["span"] or not _MARKUP.search(word):
        return match[0]
    fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
    room = " " * ("`" in word)
    return f"{fence}{room}{word}{room}{fence}{match[0][len(word) :]}"


def render(blocks: Iterable[TextBlock]) -> str:
    parts = []
    for block in blocks:
        match block:
            case Prose():
                parts.append(text(block.text))
            case Cards(cards=[_, *_]):
                parts += [_title(block.title), "\n".join(f"- {text(sentence(card))}" for card in block.cards)]
            case Table(rows=[_, *_]):
                parts += [folded(block.title, _table(block))] if block.folded else [_title(block.title), _table(block)]
    return "\n\n".join(filter(None, parts))


def _title(title: str) -> str:
    return title and f"#### {text(title)}"


def _table(table: Table) -> str:
    rule = "|" + "".join(" :-- |" if column in table.text_columns else " --: |" for column in range(len(table.head)))
    hidden = len(table.rows) - MOST_ROWS
    more = f"\n\nAnd {hidden:,} more rows in the HTML report." if hidden > 0 else ""
    return "\n".join([_row(table.head), rule, *map(_row, table.rows[:MOST_ROWS])]) + more


def _row(cells: Sequence[Cell]) -> str:
    return "| " + " | ".join(text(plain(cell), _LONGEST_CELL).replace("|", r"\|") for cell in cells) + " |"


def warnings(items: Iterable[str]) -> str:
    return "\n".join(f"- **Warning:** {text(item)}" for item in items)


def folded(title: str, body: str) -> str:
    """`title` is ours, and is not escaped."""
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>" if body else ""


def document(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"
