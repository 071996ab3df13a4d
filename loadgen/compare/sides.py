"""One side of a comparison: a run, or several of the same kind."""

from dataclasses import dataclass
from pathlib import Path

from loadgen.errors import CannotStart, ExitCode
from loadgen.summary.folder import SUMMARY, read_summary
from loadgen.summary.model import Summary
from loadgen.text import printable


@dataclass(frozen=True)
class Side:
    name: str
    runs: list[Summary]
    paths: list[Path]

    def of[Kind](self, kind: type[Kind]) -> list[Kind]:
        return [run for run in self.runs if isinstance(run, kind)]

    @property
    def description(self) -> str:
        return self.name + (f" ({len(self.runs)} runs)" if len(self.runs) > 1 else "")

    @property
    def invalid_reasons(self) -> list[str]:
        """Why runs of it cannot be judged. One that missed its objectives is still a measurement."""
        return [
            f"{path} is not a valid measurement. {run.verdict or f'Its status is {run.status}.'}"
            for path, run in zip(self.paths, self.runs, strict=True)
            if run.status != "complete" or run.exit_code not in (ExitCode.OK, ExitCode.FELL_SHORT)
        ]


def read_side(path: Path) -> Side:
    """A summary, a run's folder, or a folder of runs' folders. Raises CannotStart."""
    paths = [path]
    try:
        if path.is_dir() and not (path / SUMMARY).exists():
            paths = sorted(child for child in path.iterdir() if (child / SUMMARY).exists())
    except OSError as error:
        raise CannotStart(f"Cannot read {printable(str(error.filename))}: {error.strerror}.") from None
    if not paths:
        raise CannotStart(f"There is no {SUMMARY} in {printable(str(path))}, nor in the folders directly under it.")
    return Side(str(path), [read_summary(each) for each in paths], paths)


def require_one_kind(base: Side, new: Side) -> None:
    """Raises CannotStart."""
    examples = {run.kind: path for side in (base, new) for path, run in zip(side.paths, side.runs, strict=True)}
    if len(examples) > 1:
        kinds = ", and ".join(f"{path} is a {kind} run" for kind, path in examples.items())
        raise CannotStart(f"Only runs of one kind can be compared: {printable(kinds, 1000)}.")
