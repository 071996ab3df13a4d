"""The report of one run."""

from loadgen.report.html.page import Badge, Page
from loadgen.report.summary import Summary


def run_page(summary: Summary) -> Page:
    return Page(summary.kind, summary.target.get("address", ""), Badge(summary.status), summary.verdict)
