import html

from loadgen.report.exports import junit_xml, summary_markdown
from loadgen.report.html.page import render
from loadgen.report.html.run import page_of
from loadgen.report.terminal import final_screen
from loadgen.report.views import write_views
from tests.support.runs import ROOT

FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"


def reported(summary, folder):
    assert write_views(summary, folder)
    return folder / "report.html"


def views(summary):
    """Terminal, Markdown, JUnit and HTML, each as one line."""
    texts = (
        final_screen(summary, None),
        summary_markdown(summary),
        junit_xml(summary).decode(),
        render(page_of(summary)),
    )
    return [" ".join(html.unescape(text).split()) for text in texts]
