"""The layout is as docs/architecture.md says."""

import ast
import re
from collections import Counter

from tests.support.runs import ROOT

SOURCE = ROOT / "loadgen"
MODULES = [path for path in SOURCE.rglob("*.py") if path.name != "__init__.py"]


def test_every_file_that_the_page_names_exists():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text())
    assert len(named) > 20
    assert [name for name in named if not any(path.match(name) for path in MODULES)] == []


def test_no_class_name_is_used_twice():
    nodes = (node for path in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_folder_has_more_than_fifteen_modules():
    assert [folder for folder, count in Counter(path.parent for path in MODULES).items() if count > 15] == []
