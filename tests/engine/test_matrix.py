from collections import Counter

import pytest

from loadgen.errors import CannotStart
from loadgen.load.matrix import Matrix
from loadgen.plan import grid
from loadgen.plan.manifest import read_manifest
from loadgen.report.cases import contrasts
from loadgen.report.summary import CaseFigures, Point
from tests.support.capacity import capacity_server
from tests.support.loading import rows
from tests.support.runs import ROOT, loadgen, write_plan

PUBLISHED = ROOT / "benchmarks/transports.yaml"


def test_the_published_manifest_runs_as_written(tmp_path):
    ended = loadgen(tmp_path, "matrix", PUBLISHED)
    summary = ended.summary
    assert (ended.code, summary["kind"]) == (0, "matrix"), ended.out
    assert {(case["transport"], case["payload_bytes"], case["concurrency"]) for case in summary["cases"]} == {
        (transport, size, concurrency)
        for transport in ("stdio", "http")
        for size in (0, 1024, 65536)
        for concurrency in (1, 8, 32)
    }
    for case in summary["cases"]:
        assert case["ok"] == case["offered"] == case["latency_ms"]["count"] == 1000
        assert case["payload_bytes"] < case["bytes_received"] / 1000 < case["payload_bytes"] * 1.01 + 1000
        assert case["client"]["cpu_s"] > 0
        assert case["server"]["peak_rss_bytes"] > 20_000_000
        assert (case["connections"] >= 5 * case["concurrency"]) == (case["transport"] == "http")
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


@pytest.mark.usefixtures("priority")
def test_own_targets_show_what_a_gateway_adds(tmp_path):
    with capacity_server("--ms", 5) as direct, capacity_server("--ms", 45) as gateway:
        manifest = {
            "targets": {
                "direct": {"url": direct.url},
                "gateway": {"url": gateway.url, "headers": {"X-Key": "s3cr3t-value"}},
            },
            "workload": [{"tool": "work", "args": {}}],
            "calls_per_case": 50,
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
        return [(place, step.turns) for place, step in Matrix(cases, 7, seed).program if step.scored]

    calls = Counter()
    for place, turns in order(1):
        calls[place] += turns
    assert set(calls.values()) == {1000}
    assert sorted(place for place, _ in order(1)[:18]) == list(range(18))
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


def test_rounds_that_disagree_give_no_clear_difference():
    def case(setup, medians):
        rounds = [Point(at_s=0, seconds=1, ok=100, not_ok=0, p50_ms=each, p95_ms=None, p99_ms=None) for each in medians]
        return CaseFigures(
            setup=setup, transport="http", tool="t", payload_bytes=0, concurrency=1, seconds=4, slices=rounds
        )

    noisy, steady = contrasts([case("a", [10] * 4), case("b", [8, 14, 9, 13]), case("c", [12, 12.1, 11.9, 12])])
    assert noisy.finding == "no clear difference"
    assert steady.finding == "median 1.87 to 2.13 ms higher"
