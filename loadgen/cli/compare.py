"""`loadgen compare`: tell a regression from noise."""

import argparse
import math
from pathlib import Path

from loadgen.compare.change import Thresholds
from loadgen.compare.comparison import compare
from loadgen.compare.sides import read_side
from loadgen.compare.text import markdown_text, terminal_text
from loadgen.errors import CannotStart
from loadgen.report.terminal import Console
lazy from loadgen.compare.page import comparison_page
lazy from loadgen.report.html.page import render


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    least = Thresholds(options.min_change, options.min_tail_change, options.min_ms, options.min_errors)
    comparison = compare(read_side(options.base), read_side(options.new), least)
    Console().write(terminal_text(comparison, everything=options.all))
    if options.markdown:
        _write(options.markdown, markdown_text(comparison))
    if options.html:
        _write(options.html, render(comparison_page(comparison)))
    return comparison.exit_code(strict=options.strict)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="loadgen compare",
        description="Tell a regression from noise. Each side is a run's folder, its summary.json, or a folder of runs.",
        epilog="Exit codes: 0 no regression seen, 1 a regression, 2 bad input, 3 a possible one, or no valid data.",
    )
    parser.add_argument("base", type=Path, metavar="BASE")
    parser.add_argument("new", type=Path, metavar="NEW")
    parser.add_argument("--markdown", type=_output, metavar="FILE", help="also write Markdown, for a pull request")
    parser.add_argument("--html", type=_output, metavar="FILE", help="also write a page with charts")
    parser.add_argument("--all", action="store_true", help="show every figure, however many there are")
    parser.add_argument("--strict", action="store_true", help="exit 3 if the data is too thin to rule out a regression")
    group, least = parser.add_argument_group("the least change that matters"), Thresholds()
    for option, default, what in (
        ("--min-change", least.share, "in the knee, goodput, p50 and the trimmed mean"),
        ("--min-tail-change", least.tail_share, "in p95 and p99"),
        ("--min-errors", least.error_share, "in errors, as a share of all calls"),
    ):
        group.add_argument(
            option, type=_share, default=default, metavar="N%", help=f"{what} (default {default * 100:g}%%)"
        )
    group.add_argument(
        "--min-ms", type=_milliseconds, default=least.ms, metavar="MS", help=f"in any latency (default {least.ms:g})"
    )
    return parser


def _amount(text: str, example: str) -> float:
    try:
        if 0 <= (amount := float(text)) < math.inf:
            return amount
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give an amount such as {example}")


def _share(text: str) -> float:
    # A bare 0.5 could be meant as a half or as half a percent.
    number, sign, rest = text.strip().partition("%")
    if not sign or rest or not (percent := _amount(number, "10%")):
        raise argparse.ArgumentTypeError("give a percentage above zero with its sign, such as 10%")
    return percent / 100


def _milliseconds(text: str) -> float:
    return _amount(text.strip().lower().removesuffix("ms"), "0.5")


def _output(text: str) -> Path:
    if text.lower().endswith((".json", ".gz")):
        raise argparse.ArgumentTypeError("that name could overwrite a run's results")
    return Path(text)


def _write(path: Path, content: str) -> None:
    # Not by renaming a draft, since the path may be /dev/stdout or a file that CI holds open.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise CannotStart(f"Cannot write {path}: {error.strerror}.") from None
