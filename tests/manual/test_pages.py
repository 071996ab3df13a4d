"""What the manual says without running anything: its links, its plans and its lists of keys."""

import re

import pytest
import yaml

from loadgen.matrix.manifest import Manifest, read_manifest
from loadgen.plan.loading import load_plan
from loadgen.plan.model import Entry, Load, Plan, Target
from loadgen.plan.options import Options
from tests.support.manual import FENCED, PAGES, blocks
from tests.support.runs import ROOT

FOR_OTHER_PROGRAMS = {"scrape_configs", "configMapGenerator"}


def prose(page):
    return FENCED.sub("", page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in readme.read_text()] == []


@pytest.mark.parametrize(("page", "text"), blocks("yaml"), ids=lambda value: value[:20])
def test_every_plan_and_manifest_is_valid(tmp_path, page, text):
    written = yaml.safe_load(text)
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".vscode/mcp.json").write_text('{"servers": {"files": {"command": "server"}}}')
    file = tmp_path / "example.yaml"
    file.write_text("workload:\n" * isinstance(written, list) + text)
    if page == "transports.md":
        assert read_manifest(file) != Manifest()
    elif isinstance(written, list) or FOR_OTHER_PROGRAMS.isdisjoint(written):
        assert load_plan(file, Options()) != Plan()


def test_the_manifest_that_is_shown_is_the_one_that_is_shipped():
    assert blocks("yaml", "transports.md")[0][1] == (ROOT / "benchmarks/transports.yaml").read_text()


@pytest.mark.parametrize(
    ("section", "page"),
    [(Plan, "plan.md"), (Target, "plan.md"), (Load, "plan.md"), (Entry, "workload.md"), (Manifest, "transports.md")],
)
def test_every_key_is_described(section, page):
    text = (ROOT / "docs" / page).read_text()
    keys = [field.alias or name for name, field in section.model_fields.items()]
    assert [key for key in keys if not re.search(rf"`{key}[`:.]|\b{key}:", text)] == []
