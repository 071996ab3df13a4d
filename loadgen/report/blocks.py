"""What a report is made of, as plain values that the terminal, Markdown and HTML each render.

Every string in them is text, never markup, whoever wrote it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

type Tone = Literal["good", "bad", "doubt", "plain"]


@dataclass(frozen=True)
class Badge:
    """A verdict. Its tone shows without colour too."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Figure:
    text: str
    aside: str = ""
    """In small print, such as an interval."""
    faint: bool = False
    share: float | None = None
    """HTML draws a bar this full."""


@dataclass(frozen=True)
class Prose:
    """Sentences, in which `this` is set as code."""

    text: str
    faint: bool = False


@dataclass(frozen=True)
class Code:
    text: str


type Cell = str | Badge | Figure | Prose | Code


@dataclass(frozen=True)
class Table:
    """One with no rows is left out."""

    head: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    text_columns: Collection[int] = (0,)
    """These are aligned left. The rest are figures, aligned right."""
    title: str = ""
    note: str = ""
    marked_row: int | None = None
    """Only HTML shows the note and the mark."""
    folded: bool = False
    """Markdown folds it under its title, and the terminal leaves it out."""


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]
    title: str = ""


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Cards:
    """Findings side by side: each has a question as its label and an answer as its value."""

    cards: Sequence[Tile]
    title: str = ""


type TextBlock = Table | Prose | Cards
"""The blocks that the terminal and Markdown can show."""


def plain(cell: Cell) -> str:
    match cell:
        case str():
            return cell
        case Badge(tone="bad"):
            return cell.text.upper()
        case Figure() if cell.aside:
            return f"{cell.text} ({cell.aside})"
    return cell.text


def sentence(card: Tile) -> str:
    return " ".join(filter(None, (card.label, card.value, card.note)))
