"""Reports of stored, simulated and synthetic runs, in a browser. `opened` checks that each draws and stays quiet."""

import msgspec
import pytest
from msgspec.structs import replace

from benchmarks.soak_report import soaked, store
from loadgen.metrics.worker_report import ErrorSample
from loadgen.plan.model import Load, Plan
from loadgen.strategy.choose import strategy_for
from loadgen.summary.aggregator import Aggregator, StepRecord
from loadgen.summary.figures import with_figures
from loadgen.summary.folder import read_summary
from loadgen.summary.model import KneeSummary, StagesSummary, Summary
from tests.report.stored import reported
from tests.strategy.simulator import Server, simulate
from tests.support.browser import chart_titles, opened

MARKUP = '</title></svg></pre>"><img src=x.png onerror=alert(1)><script>alert(1)</script>{{7*7}}`<i>`'

CONTRAST = """selector => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(part => ((part / 255 + .055) / 1.055) ** 2.4)
        .reduce((sum, part, place) => sum + part * [.2126, .7152, .0722][place], .05);
    const ground = light(getComputedStyle(document.querySelector('figure')).backgroundColor);
    return Math.min(...[...document.querySelectorAll(selector)].map(node => {
        const ink = light(getComputedStyle(node)[{text: 'fill', path: 'stroke'}[node.tagName] ?? 'color']);
        return Math.max(ink / ground, ground / ink);
    }));
}"""


def test_the_first_screen_of_a_search_answers_the_question(browser, knee, tmp_path):
    with opened(browser, reported(knee, tmp_path), viewport={"width": 1280, "height": 800}) as page:
        assert page.inner_text("h1") == "Knee at 194/s"
        assert "204/s failed twice" in page.inner_text(".verdict")
        assert "shares this machine" in page.inner_text(".doubts")
        assert chart_titles(page)[:2] == ["Latency against load", "Offered and goodput"]
        for chart in page.locator("svg.chart").all()[:2]:
            assert chart.locator(".mark text").text_content() == "knee 194/s"
            assert chart.bounding_box()["y"] + chart.bounding_box()["height"] <= 800
        why = page.inner_text("#why-the-knee-is-there")
        assert "Answers fell behind in delayed_result" in why
        assert "mostly waiting" in why
        assert page.locator("#method tbody tr").count() == len(knee.steps)
        assert knee.command in page.inner_text("#reproduce")
        for link in page.locator("nav a").all():
            assert page.locator(link.get_attribute("href")).count() == 1


def test_it_reads_in_light_and_dark_on_a_phone_in_print_and_without_colour(browser, knee, tmp_path):
    with opened(browser, reported(knee, tmp_path), viewport={"width": 360, "height": 740}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("svg.chart text").first.bounding_box()["height"] >= 9
        inks = []
        for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
            page.emulate_media(media=media, color_scheme=scheme)
            assert page.evaluate(CONTRAST, "h1, td, small, .note, .badge, a, svg.chart text") >= 4.5
            assert page.evaluate(CONTRAST, ".series .line") >= 3
            inks.append(page.evaluate("getComputedStyle(document.body).color"))
        assert inks[0] == inks[2] != inks[1]
        lines = page.locator("svg.chart").first.locator(".series:not(.mark) .line")
        assert len(set(lines.evaluate_all("lines => lines.map(line => getComputedStyle(line).strokeDasharray)"))) == 3


def searched(server, **load):
    plan = Plan(load=Load(hold=10, **load))
    run, strategy, aggregator = simulate(plan, server), strategy_for(plan, nearby=True), Aggregator()
    for count, result in enumerate(run.history, 1):
        judgement = strategy.judge(run.history[:count])
        aggregator.steps.append(StepRecord(result, 0.0, 1, judgement=judgement, settled=True))
    ended = run.conclusion
    summary = KneeSummary(
        status="complete", exit_code=ended.exit_code, verdict=ended.verdict, knee=ended.knee, capacity=ended.capacity
    )
    return with_figures(summary, aggregator)


@pytest.mark.parametrize(
    ("server", "load", "outcome", "headline", "badge"),
    [
        (Server(tools=(("a", 3, 1.0), ("b", 1, 2.0))), {}, "found", "Safe load", "Valid"),
        (Server(), {"knee": "concurrency"}, "found", "sessions", "Valid"),
        (Server(limit=50, burst=5), {}, "rate_limited", "Safe load", "Valid"),
        (Server(), {"max": 50}, "above_range", "Safe load", "Valid"),
        (Server(background=0.5), {}, "below_range", "Fails at the lightest load", "Fell short"),
        (Server(dies_at_s=6), {}, "refusing", "The server stopped serving", "Fell short"),
        (Server(slots=1000, service_s=0.2), {"max_in_flight": 20}, "generator_limited", "generator", "Not a valid"),
    ],
)
def test_each_outcome_of_a_search_is_named_and_only_a_knee_is_marked_as_one(
    browser, tmp_path, server, load, outcome, headline, badge
):
    summary = searched(server, **load)
    assert summary.knee.outcome == outcome
    with opened(browser, reported(summary, tmp_path)) as page:
        assert headline in page.inner_text("h1")
        assert page.inner_text("header .badge").startswith(badge)
        assert "Latency against load" in chart_titles(page)
        assert any("knee" in mark for mark in page.locator(".mark text").all_text_contents()) == (outcome == "found")


@pytest.mark.parametrize(
    ("status", "steps", "headline"),
    [("complete", 10, "No stable knee"), ("running", 1, "Unfinished run"), ("failed", 0, "Failed run")],
)
def test_a_search_with_no_result_shows_no_figure_as_one(browser, knee, tmp_path, status, steps, headline):
    unstable = replace(knee.knee, outcome="unstable", value=None, step=None) if status == "complete" else None
    exit_code = None if status == "running" else 3
    summary = replace(knee, status=status, exit_code=exit_code, verdict="", knee=unstable, steps=knee.steps[:steps])
    with opened(browser, reported(summary, tmp_path)) as page:
        assert page.inner_text("h1") == headline
        assert page.locator("header .badge.doubt").count() == 1
        assert page.locator(".tiles, .mark text").count() == 0
        assert ("Latency against load" in chart_titles(page)) == bool(steps)


def test_text_from_a_server_stays_text_everywhere(browser, knee, tmp_path):
    text = MARKUP + "\u202e\x00\x1b[2J" + "long" * 100
    encoded = msgspec.json.encode(knee)
    for word in (b"delayed_result", b"mcp-loadgen-reference", b"scout", b"2026-07-28", b"local"):
        encoded = encoded.replace(word, msgspec.json.encode(text)[1:-1])
    summary = replace(
        msgspec.json.decode(encoded, type=KneeSummary),
        command=text,
        warnings=[text],
        error_samples=[ErrorSample(text, text, text)],
    )
    summary.environment.labels = {text: text}
    for step in summary.steps:
        step.series.append(replace(step.series[0], name="other"))
    staged = StagesSummary(**{name: getattr(summary, name) for name in Summary.__struct_fields__})
    for run in (summary, staged):
        file = reported(run, tmp_path)
        assert not set("\u202e\x00\x1b") & set(file.read_text())
        with opened(browser, file, viewport={"width": 360, "height": 740}) as page:
            assert page.locator("script, img, i, [onerror]").count() == 0
            assert page.inner_text("#errors samp").startswith(MARKUP + "\\u202e")
            assert any(name.startswith(MARKUP) for name in page.locator(".legend span").all_text_contents())
            assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_forbids_scripts_even_if_one_were_to_get_in(browser, knee, tmp_path):
    file = reported(knee, tmp_path)
    file.write_text(file.read_text().replace("<main>", "<main><script>document.title = 'ran'</script>"))
    with browser.new_page(offline=True) as page:
        page.goto(file.as_uri())
        assert page.title().startswith("Knee at")


def test_an_eight_hour_soak_shows_its_leak_in_a_small_file(browser, tmp_path):
    store(soaked(hours=8, tools=2, reports=1000), tmp_path)
    file = reported(read_summary(tmp_path), tmp_path)
    assert file.stat().st_size < 1_000_000
    with opened(browser, file) as page:
        assert page.inner_text("h1").endswith("for 8 h")
        assert "Server memory rose" in page.inner_text(".doubts")
        memory, *others = (row.split("\t") for row in page.locator("#drift tbody tr").all_inner_texts())
        low, high = (float(bound.split()[0]) for bound in memory[-1].split(" to "))
        assert (memory[1].strip(), low < 12 < high) == ("rising", True)
        assert [row[1].strip() in ("no clear drift", "negligible") for row in others] == [True] * 3
