"""The files that are made from a summary."""

from pathlib import Path

from loadgen.report.summary import Summary


def write_views(summary: Summary, folder: Path) -> None:
    pass
