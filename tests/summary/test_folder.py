import json

import pytest

from loadgen.summary.folder import RunFolder, read_summary
from loadgen.summary.model import KneeSummary, new_summary
from tests.report.stored import FORMAT_1

RELEASED = json.loads((FORMAT_1 / "summary.json").read_text())


def holds(new, old):
    """Whether all of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old, strict=True))
    return new == old


def test_a_released_summary_is_read_and_written_again_whole(tmp_path):
    summary = read_summary(FORMAT_1)
    RunFolder(tmp_path).write(summary)
    assert type(summary) is KneeSummary
    assert holds(json.loads((tmp_path / "summary.json").read_text()), RELEASED)


@pytest.mark.parametrize("kind", ["knee", "steady", "stages", "matrix", "probe"])
def test_every_kind_of_run_has_every_released_key_and_reads_back_as_its_own_type(tmp_path, kind):
    summary = new_summary(kind, status="running")
    RunFolder(tmp_path).write(summary)
    stored = json.loads((tmp_path / "summary.json").read_text())
    assert stored.keys() >= RELEASED.keys()
    assert (stored["kind"], stored["knee"], stored["cases"]) == (kind, None, [])
    assert read_summary(tmp_path) == summary
