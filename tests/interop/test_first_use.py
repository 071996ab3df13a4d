"""`loadgen init`, then `loadgen run`, as a new user would."""

import pytest

from tests.support.node import node_command
from tests.support.runs import loadgen
from tests.support.steady import all_ok, series


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("package", "argument", "called", "not_called"),
    [
        ("server-filesystem", "scratch", {"list_directory", "directory_tree"}, {"write_file", "read_multiple_files"}),
        ("server-everything", "stdio", {"echo", "get-sum"}, {"get-env", "gzip-file-as-resource"}),
    ],
)
def test_a_plan_from_init_runs_and_writes_nothing(package, argument, called, not_called, tmp_path):
    scratch = tmp_path / "scratch"
    (scratch / "folder").mkdir(parents=True)
    (scratch / "note.txt").write_text("hello")
    before = contents(scratch)

    written = loadgen(tmp_path, "init", *node_command(package), argument, name="init")
    assert (written.code, "loadgen run plan.yaml" in written.out) == (0, True), written.text
    assert all(f'# - tool: "{name}"' in (tmp_path / "plan.yaml").read_text() for name in not_called)

    figures = series(all_ok(loadgen(tmp_path, "run", "plan.yaml", "-u", "4", "-t", "1s")))
    assert all(figures[name]["latency_ms"]["p50"] > 0 for name in called)
    assert not not_called & figures.keys()
    assert contents(scratch) == before
    assert {path.stem for path in tmp_path.iterdir()} == {"scratch", "plan", "init", "results"}
