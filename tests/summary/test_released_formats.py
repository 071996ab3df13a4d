"""Results that a release stored open whole. Each folder of tests/fixtures was written by the release of its format."""

import json
import shutil

import msgspec
import pytest

from loadgen.cli import report
from loadgen.summary.folder import read_summary
from tests.support.runs import ROOT

STORED = sorted((ROOT / "tests" / "fixtures").glob("format-*"))


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(inner, (*path, key))


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_every_stored_value_is_read_and_the_report_is_rebuilt(folder, tmp_path):
    stored = dict(leaves(json.loads((folder / "summary.json").read_text())))
    read = dict(leaves(json.loads(msgspec.json.encode(read_summary(folder)))))
    assert {path: value for path, value in stored.items() if read.get(path) != value} == {}

    copy = shutil.copytree(folder, tmp_path / "run")
    assert report.main([str(copy)]) == 0
    assert stored["verdict",][:15] in (copy / "report.html").read_text()
