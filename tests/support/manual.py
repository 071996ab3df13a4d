"""The examples in the README and under docs/."""

import re

from tests.support.runs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(language, *names):
    """(page's name, text) of each code block in that language, on these pages or on all."""
    return [
        (page.name, text)
        for page in PAGES
        if page.name in names or not names
        for written_in, text in FENCED.findall(page.read_text())
        if written_in == language
    ]
