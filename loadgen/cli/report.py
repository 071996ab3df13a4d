"""`loadgen report`: rebuild the views of a stored run."""

import argparse
from pathlib import Path

import loadgen.matrix.views  # noqa: F401 - it registers the pages of a matrix and of probes
from loadgen.errors import ExitCode
from loadgen.report.views import REPORT, write_views
from loadgen.summary.folder import read_summary
from loadgen.text import printable


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="loadgen report",
        description="Rebuild a run's report.html and exports from its summary.json. It exits 0 whatever the verdict.",
    )
    parser.add_argument("run", type=Path, metavar="DIR", help="a run's folder, or its summary.json")
    run = parser.parse_args(argv).run
    folder = run if run.is_dir() else run.parent
    if not write_views(read_summary(run), folder):
        return ExitCode.NEVER_STARTED
    print(printable(str(folder / REPORT), 1000))
    return ExitCode.OK
