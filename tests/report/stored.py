from loadgen.report.views import write_views
from tests.support.runs import ROOT

FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"


def reported(summary, folder):
    assert write_views(summary, folder)
    return folder / "report.html"
