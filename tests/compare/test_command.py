import msgspec
import pytest
from msgspec.structs import replace

from loadgen.cli.compare import main
from loadgen.errors import CannotStart
from tests.compare.simulated import search, steady
from tests.support.browser import chart_titles, chromium, opened


def stored(folder, run):
    folder.mkdir(parents=True)
    (folder / "summary.json").write_bytes(msgspec.json.encode(run))
    return str(folder)


def test_a_folder_is_one_run_if_it_has_a_summary_and_else_the_runs_under_it(tmp_path, capsys):
    base = stored(tmp_path / "base", steady(50))
    stored(tmp_path / "base" / "earlier", steady(500))
    for seed in range(3):
        stored(tmp_path / "new" / str(seed), steady(60, seed=seed))
    assert main([base, str(tmp_path / "new")]) == 1
    assert "new (3 runs)" in " ".join(capsys.readouterr().out.split())
    assert main([f"{base}/summary.json", str(tmp_path / "new"), "--min-change", "30%"]) == 0


@pytest.mark.parametrize("fault", [{"status": "interrupted"}, {"status": "running"}, {"exit_code": 3}])
def test_one_invalid_run_among_several_is_refused_by_name(tmp_path, capsys, fault):
    stored(tmp_path / "new" / "good", steady(90))
    stored(tmp_path / "new" / "bad", replace(steady(90), **fault))
    files = ["--html", str(tmp_path / "a.html"), "--markdown", str(tmp_path / "a.md")]
    assert main([stored(tmp_path / "base", steady()), str(tmp_path / "new"), *files]) == 3
    assert "bad is not a valid measurement" in " ".join(capsys.readouterr().out.split())
    assert "cannot compare" in (tmp_path / "a.md").read_text()


def test_input_that_cannot_be_read_or_matched_says_why(tmp_path):
    base = stored(tmp_path / "base", steady())
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.json").write_text('{"format": 1, "ki')
    stored(tmp_path / "knee", search(200))
    causes = {"empty": "no summary.json", "cut.json": "not a summary", "absent": "Cannot read", "knee": "one kind"}
    for name, cause in causes.items():
        with pytest.raises(CannotStart, match=cause):
            main([base, str(tmp_path / name)])


@pytest.mark.parametrize("option", ["--min-change=0.5", "--min-change=-1%", "--min-ms=nan", "--html=summary.json"])
def test_a_doubtful_option_is_refused(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["a", "b", option])
    assert option.partition("=")[0] + ":" in capsys.readouterr().err


def test_pages_draw_and_a_tools_name_stays_text(tmp_path, capsys):
    name = "<img src=x>\x1b[2J"
    pairs = {
        "steady": (steady({name: 50, "b": 5}), steady({name: 70, "b": 5})),
        "knee": (search(200), search(150)),
    }
    with chromium() as browser:
        for kind, (base, new) in pairs.items():
            sides = stored(tmp_path / kind / "base", base), stored(tmp_path / kind / "new", new)
            assert main([*sides, "--html", str(tmp_path / f"{kind}.html")]) == 1
            with opened(browser, tmp_path / f"{kind}.html") as page:
                assert len(chart_titles(page)) >= 2
                assert page.locator("img").count() == 0
                assert ("<img src=x>" in page.inner_text("body")) == (kind == "steady")
    assert "\x1b" not in capsys.readouterr().out
