from collections import Counter

import pytest
import yaml

from loadgen.errors import CannotStart
from loadgen.matrix import grid
from loadgen.matrix.cases import contrasts
from loadgen.matrix.manifest import read_manifest
from loadgen.matrix.strategy import MatrixStrategy, has_failed
from loadgen.matrix.verdict import conclusion
from loadgen.summary.model import CaseFigures, MatrixSummary, Point
from tests.probes.probing import FAILING, FAULTY
from tests.support.capacity import capacity_server
from tests.support.loading import rows
from tests.support.runs import ROOT, loadgen, write_plan

PUBLISHED = ROOT / "benchmarks/transports.yaml"


def test_the_published_manifest_runs_with_fewer_calls(tmp_path):
    fewer = {"calls_per_case": 100, "warmup_calls": 4, "rounds": 2, "cold_trials": 1}
    ended = loadgen(tmp_path, "matrix", write_plan(tmp_path, yaml.safe_load(PUBLISHED.read_text()) | fewer))
    summary = ended.summary
    assert (ended.code, summary["kind"]) == (0, "matrix"), ended.out
    assert {(case["transport"], case["payload_bytes"], case["concurrency"]) for case in summary["cases"]} == {
        (transport, size, concurrency)
        for transport in ("stdio", "http")
        for size in (0, 1024, 65536)
        for concurrency in (1, 8, 32)
    }
    for case in summary["cases"]:
        assert case["ok"] == case["offered"] == case["latency_ms"]["count"] == 100
        assert case["payload_bytes"] < case["bytes_received"] / 100 < case["payload_bytes"] * 1.01 + 1000
        assert case["client"]["cpu_s"] > 0
        assert case["server"]["peak_rss_bytes"] > 20_000_000
        assert (case["connections"] >= case["concurrency"]) == (case["transport"] == "http")
    assert sum(case["server_starts"] for case in summary["cases"]) == 1
    for setup in summary["setups"]:
        timed = {timing["name"]: timing for timing in setup["timings"] if timing["ms"]["count"]}
        assert {timing["phase"] for timing in timed.values()} == {
            "set-up",
            "initialization",
            "streaming",
            "recovery",
            "shutdown",
        }
        assert timed.keys() >= {"first call", "first progress", "cancellation takes effect", "next ok call"}
        assert ("TLS" in timed) == (setup["transport"] == "http")
    assert len(rows(ended)) == summary["totals"]["offered"]
    assert "this environment and workload" in summary["verdict"]
    assert "Probed on http" in summary["checklist"][0]["answer"]
    assert {(probe["setup"], probe["name"], probe["verdict"]) for probe in summary["probes"]} >= {
        ("http", "origin", "pass"),
        ("stdio", "stdout", "pass"),
    }
    (kill,) = (probe for probe in summary["probes"] if (probe["setup"], probe["name"]) == ("stdio", "kill"))
    assert "took effect once" in kill["evidence"]


def test_own_targets_show_what_a_gateway_adds(tmp_path):
    with capacity_server("--ms", 5) as direct, capacity_server("--ms", 45) as gateway:
        manifest = {
            "targets": {
                "direct": {"url": direct.url},
                "gateway": {"url": gateway.url, "headers": {"X-Key": "s3cr3t-value"}},
            },
            "workload": [{"tool": "work", "args": {}}],
            "calls_per_case": 20,
            "warmup_calls": 2,
            "cold_trials": 1,
            "probes": False,
        }
        ended = loadgen(tmp_path, "matrix", write_plan(tmp_path, manifest), "--processes", 2)
    (contrast,) = ended.summary["contrasts"]
    assert (contrast["setup"], contrast["against"]) == ("gateway", "direct")
    assert contrast["p50_difference_ms"] == pytest.approx(40, abs=10)
    assert "s3cr3t-value" not in (ended.folder / "summary.json").read_text()
    assert "not for their content" in ended.text


def test_a_search_on_each_setup_gives_its_own_safe_load(tmp_path):
    with capacity_server("--ms", 5) as direct, capacity_server("--ms", 20) as gateway:
        manifest = {
            "targets": {"direct": {"url": direct.url}, "gateway": {"url": gateway.url}},
            "workload": [{"tool": "work"}],
            "search": {"hold": "2s", "max": 80},
            "slo": {"p99": "2s"},
        } | {"calls_per_case": 4, "rounds": 2, "warmup_calls": 0, "cold_trials": 0, "probes": False}
        ended = loadgen(tmp_path, "matrix", write_plan(tmp_path, manifest))
    assert ended.code == 0, ended.text
    assert [setup["knee"]["outcome"] for setup in ended.summary["setups"]] == ["above_range"] * 2
    for setup in ended.summary["setups"]:
        safe = setup["capacity"]["safe"]
        assert safe["p99_ms"] == 2000
        hold = ended.summary["steps"][safe["step"]]
        assert (hold["case"], hold["purpose"], hold["load"]) == (f"{setup['name']} search", "safe hold", safe["load"])
        assert f"{setup['name']}: safe load {safe['load']:g}/s" in ended.summary["verdict"]
    assert [case["offered"] for case in ended.summary["cases"]] == [4, 4]
    assert "| setup | safe load |" in (ended.folder / "summary.md").read_text()


@pytest.mark.parametrize(
    ("text", "words"), [("search: {rate: 5}", "its own loads"), ("slo: {p99: 1s}", "Add `search: true`")]
)
def test_a_search_is_refused_a_fixed_load_and_objectives_need_a_search(tmp_path, text, words):
    (tmp_path / "m.yaml").write_text(text)
    with pytest.raises(CannotStart, match=words):
        read_manifest(tmp_path / "m.yaml")


def test_reuse_can_be_turned_off_and_legacy_sse_added(tmp_path):
    manifest = {
        "protocol": "2025-06-18",
        "tool": "cpu_work",
        "calls_per_case": 2,
        "rounds": 2,
        "warmup_calls": 0,
        "cold_trials": 1,
        "probes": False,
        "stdio": {"process_reuse": False},
        "http": {"tls": False, "connection_reuse": False, "replies": "json"},
        "sse": {"tls": False},
    }
    summary = loadgen(tmp_path, "matrix", write_plan(tmp_path, manifest)).summary
    stdio, http, legacy = summary["cases"]
    assert [(case["transport"], case["ok"]) for case in summary["cases"]] == [("stdio", 2), ("http", 2), ("sse", 2)]
    assert (stdio["server_starts"], legacy["streams"]) == (2, 2)
    assert http["connections"] >= 6
    assert not [timing for setup in summary["setups"] for timing in setup["timings"] if timing["name"] == "failed"]


def test_rounds_are_interleaved_in_an_order_that_the_seed_fixes():
    manifest = read_manifest(PUBLISHED)
    cases = grid.cases(manifest, grid.setups(manifest))

    def order(seed):
        return [(index, step.iterations) for index, step in MatrixStrategy(cases, 7, seed).program if step.scored]

    calls = Counter()
    for index, iterations in order(1):
        calls[index] += iterations
    assert set(calls.values()) == {1000}
    assert sorted(index for index, _ in order(1)[:18]) == list(range(18))
    assert order(1) == order(1) != order(2)


def test_every_list_multiplies_out_and_names_its_setups(tmp_path):
    (tmp_path / "m.yaml").write_text("client: [fast, SDK]\nHTTP: {tls: [true, false], replies: [json, sse]}\nsse:\n")
    names = [setup.name for setup in grid.setups(read_manifest(tmp_path / "m.yaml"))]
    assert len(names) == 10
    assert {"http (sdk client, plain, json replies)", "sse (fast client)"} <= set(names)


def test_a_manifests_mistakes_are_named_together(tmp_path):
    (tmp_path / "m.yaml").write_text("payloadbytes: [1, big]\nconcurency: 4\nhttp: {session_mode: stateles}\n")
    with pytest.raises(CannotStart, match=r"(?s)m.yaml:1.*m.yaml:2.*concurrency.*m.yaml:3.*stateless"):
        read_manifest(tmp_path / "m.yaml")


def case(setup, medians, not_ok=0):
    rounds = [Point(at_s=0, seconds=1, ok=100, not_ok=0, p50_ms=each, p95_ms=None, p99_ms=None) for each in medians]
    shape = {"transport": "http", "tool": "t", "payload_bytes": 0, "concurrency": 1, "seconds": 4}
    return CaseFigures(setup=setup, **shape, slices=rounds, ok=100 * len(medians) - not_ok, failed=not_ok)


@pytest.mark.parametrize(
    ("other", "finding", "in_the_verdict"),
    [
        (case("b", [8, 14, 9, 13]), "no clear difference: median within 5.68 ms", "difference (within 5.68 ms)"),
        (case("b", [12, 12.1, 11.9, 12]), "median 1.87 to 2.13 ms higher", "was higher by 2 ms"),
        (case("b", [12]), "too few rounds to compare", "could not be compared"),
        (case("b", [None] * 4, 400), "b failed 400 of 400 calls", "b failed 400 of 400 calls"),
        (case("b", [1] * 4, 40), "b failed 40 of 400 calls", "could not be compared"),
    ],
)
def test_a_contrast_claims_only_what_was_measured(other, finding, in_the_verdict):
    cases = [case("a", [10] * 4), other]
    (contrast,) = contrasts(cases)
    assert contrast.finding.startswith(finding)
    assert in_the_verdict in conclusion(MatrixSummary(status="complete", cases=cases, contrasts=[contrast]))


def test_one_stray_error_does_not_fail_a_case():
    assert [has_failed(*counts) for counts in ((19, 1), (990, 10), (18, 2), (0, 1))] == [False, False, True, True]


def against_a_sound_server(folder, *fault, **settings):
    targets = {
        "sound": {"command": [*FAULTY, "stdio", str(folder), "stateless"]},
        "broken": {"command": [*FAILING, "stdio", str(folder), *fault]},
    }
    manifest = {"targets": targets, "workload": [{"tool": "look"}], "calls_per_case": 20, "warmup_calls": 10}
    ended = loadgen(folder, "matrix", write_plan(folder, manifest | {"cold_trials": 0, "probes": False} | settings))
    assert "<failure" in (ended.folder / "junit.xml").read_text()
    assert ended.code == ended.summary["exit_code"] == 1
    return ended.summary["verdict"]


def test_a_side_that_fails_every_call_is_named_and_so_are_differing_revisions(tmp_path):
    verdict = against_a_sound_server(tmp_path, "error-text", "5")
    assert verdict.startswith("broken failed: 20 of 20 calls were not ok (mostly error_text).")
    assert "no clear difference" not in verdict
    assert "2026-07-28 for sound; 2025-11-25 for broken" in verdict


def test_failed_cold_trials_and_probes_fail_the_matrix(tmp_path):
    # Only a cold trial asks for progress.
    verdict = against_a_sound_server(tmp_path, "no-progress", "0", "json-log", cold_trials=1, probes=True)
    assert "broken failed in streaming. 1 of 1 cold trials failed, the first with tool_error" in verdict
    assert "Probes failed: stdout on broken." in verdict
