"""A run's folder."""

import os
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from loadgen.errors import CannotStart
from loadgen.summary.model import FORMAT, AnySummary, Summary

SUMMARY = "summary.json"
ROWS = "calls.jsonl.gz"
_OURS = (SUMMARY, ROWS, "report.html", "summary.md", "junit.xml", "steps.csv")
_STAMP = "%Y%m%d-%H%M%S"
# Format 1 has every key in every kind of run.
_OTHER_KINDS_FIELDS = {"knee": None, "capacity": None} | dict.fromkeys(
    ("recoveries", "cases", "setups", "contrasts", "checklist", "probes"), ()
)

_decode = msgspec.json.Decoder[Summary](AnySummary).decode


class RunFolder:
    """Nothing is made until it is opened. Results that were there before are moved aside, never overwritten."""

    def __init__(self, chosen: Path | None) -> None:
        self.chosen = chosen
        self.path: Path | None = None

    def open(self) -> Path:
        if self.path is None:
            try:
                self.path = _move_old_results(self.chosen) if self.chosen else _new_folder(Path("runs"), datetime.now())
            except OSError as error:
                raise CannotStart(f"Cannot write results in {error.filename}: {error.strerror}.") from None
        return self.path

    def write(self, summary: Summary) -> None:
        fields = {"format": FORMAT, "kind": summary.kind} | asdict(summary)
        fields |= {name: empty for name, empty in _OTHER_KINDS_FIELDS.items() if name not in fields}
        write_atomically(self.open() / SUMMARY, msgspec.json.format(msgspec.json.encode(fields), indent=0) + b"\n")

    def append_rows(self, gzip_member: bytes) -> None:
        # Members in a row make one gzip file, which is whole after each of them.
        with (self.open() / ROWS).open("ab") as rows:
            rows.write(gzip_member)


def write_atomically(path: Path, content: bytes) -> None:
    """Raises CannotStart."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise CannotStart(f"Cannot write {path}: {error.strerror}.") from None


def _move_old_results(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    if earlier := [path / name for name in _OURS if (path / name).exists()]:
        aside = _new_folder(path / "earlier", datetime.fromtimestamp(earlier[0].stat().st_mtime))
        for file in earlier:
            file.rename(aside / file.name)
    return path


def _new_folder(parent: Path, when: datetime) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        path = parent / (when.strftime(_STAMP) + (f"-{attempt}" if attempt > 1 else ""))
        try:
            path.mkdir()
        except FileExistsError:
            continue
        return path
    raise AssertionError


class _Header(msgspec.Struct):
    format: int


def read_summary(path: Path) -> Summary:
    """`path` is a run's folder or its summary. Raises CannotStart."""
    file = path / SUMMARY if path.is_dir() else path
    try:
        content = file.read_text(encoding="utf-8-sig")
        if (written_in := msgspec.json.decode(content, type=_Header).format) > FORMAT:
            raise CannotStart(
                f"{file} is in format {written_in}, and this mcp-loadgen reads up to format {FORMAT}. Upgrade it."
            )
        return _decode(content)
    except OSError as error:
        raise CannotStart(f"Cannot read {file}: {error.strerror}.") from None
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise CannotStart(f"{file} is not a summary of a run: {error}.") from None
