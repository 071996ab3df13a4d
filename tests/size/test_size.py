import json
import math
import random

import msgspec
import pytest
from msgspec.structs import replace

from loadgen.cli import size as command
from loadgen.errors import CannotStart
from loadgen.strategy.base import Knee
from loadgen.strategy.capacity import Capacity, Delay, RateLimit, SafeLoad
from loadgen.summary.environment import EnvironmentInfo, TargetInfo
from loadgen.summary.model import KneeSummary, Percentiles, SeriesFigures, StepFigures
from tests.support.manual import blocks
from tests.support.runs import ROOT

LIMIT = RateLimit(200, 10, None, "http_429")


def step(load, mode, mean_ms, series=(), **more):
    latency = Percentiles(mean=mean_ms, count=100)
    return StepFigures(
        load=load, mode=mode, purpose="", seconds=60, start_s=0, passed=True, latency_ms=latency, series=series, **more
    )


def search(load, mode="rate", *, goodput=None, hold_ms=80, series=(), replicas=None, hold_s=60, cores=None, **capacity):
    """Its calls take 40 ms under light load."""
    steps = [step(1, mode, 40, series), step(load, mode, hold_ms, series, server_cpu_cores=cores)]
    safe = SafeLoad(load, 140, 0.01, hold_s, goodput or load, 2 * load, 2, 1, step=1)
    return KneeSummary(
        status="complete",
        exit_code=0,
        steps=steps,
        knee=Knee("found", 1.3 * load, 1.4 * load, "", "", mode),
        capacity=Capacity(**{"peak": 1.4 * load, "safe": safe} | capacity),
        target=TargetInfo(address="https://h", workload=["search"]),
        environment=EnvironmentInfo(network="remote", labels={"replicas": str(replicas)} if replicas else {}),
    )


@pytest.fixture
def printed(tmp_path, capsys):
    def printed(runs, options):
        runs = runs if isinstance(runs, list) else [runs]
        paths = [tmp_path / f"run{number}.json" for number in range(len(runs))]
        for path, run in zip(paths, runs, strict=True):
            path.write_bytes(msgspec.json.encode(run))
        assert command.main([*map(str, paths), *options.split()]) == 0
        return capsys.readouterr().out.replace(f"{tmp_path}/", "")

    return printed


@pytest.fixture
def sized(printed):
    return lambda runs, options: json.loads(printed(runs, f"{options} --json"))


@pytest.mark.parametrize(
    ("options", "replicas"),
    [
        ("--rate 800", 7),
        ("--rate 450", 4),
        ("--rate 451", 5),
        ("--rate 600/min", 2),
        ("--rate 800 --spare 0", 6),
        ("--rate 800 --replicas 3", 17),
        ("--agents 5000 --think 10s", 5),
        ("--agents 5000 --think 5s..15s", 5),
        # 25 calls a second each, as they make when the server is at its quickest.
        ("--agents 60 --think 0s", 11),
    ],
)
def test_the_replicas_carry_the_demand_after_one_is_lost(sized, options, replicas):
    assert sized(search(150), options)["replicas"] == replicas


def test_it_states_its_assumptions(printed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    assumptions = printed(search(150), "--agents 5000 --think 10s").partition("This assumes:")[2]
    for words in ("measured one replica", "share no database", "share the load evenly", "mix (search)", "idle"):
        assert words in assumptions


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (search(150, hold_s=15), "A hold of 15 s"),
        (search(150, cores=0.1), "only 0.1 cores"),
        (search(150, delays=(Delay("warm_up", 20),)), "20 s to warm up"),
        (replace(search(150), knee=Knee("above_range", None, None, "", "")), "fewer replicas may do"),
    ],
)
def test_a_doubt_about_the_run_is_stated_only_where_it_applies(sized, run, words):
    assert words in " ".join(sized(run, "--rate 800")["assumptions"])
    assert words not in " ".join(sized(search(150, cores=0.8), "--rate 800")["assumptions"])


def test_the_manuals_commands_print_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    for name, load in (("one", 150), ("two", 290)):
        (tmp_path / "runs" / name).mkdir(parents=True)
        (tmp_path / "runs" / name / "summary.json").write_bytes(msgspec.json.encode(search(load)))
    ((_, commands),), ((_, shown),) = blocks("sh", "size.md"), blocks("text", "size.md")
    assert [command.main(line.split()[2:]) for line in commands.splitlines()] == [0, 0]
    assert capsys.readouterr().out.startswith(shown)


def test_a_stdio_run_measured_as_many_replicas_as_it_had_server_processes(sized):
    run = replace(search(400), target=TargetInfo(address="server", children=4))
    assert sized(run, "--rate 1000")["needed"] == 10


def test_a_search_over_agents_sizes_its_own_agents_other_agents_and_a_rate(sized):
    run = search(108, "agents", goodput=100)
    assert [
        (each["unit"], each["needed"]) for each in (sized(run, f"--agents 1080 {x}") for x in ("", "--think 1s"))
    ] == [("agents", 10)] * 2
    assert sized(run, "--agents 5000 --think 10s")["needed"] == 5
    assert sized(run, "--rate 250")["needed"] == 3


def test_with_flows_a_rate_counts_iterations(sized):
    flow = SeriesFigures(method="flow", name="order", goodput=10, latency_ms=Percentiles(mean=2000, count=600))
    plan = {"workload": [{"flow": "order"}, {"tool": "search", "weight": 3}]}
    # 40 iterations a second, of which 10 are flows of five calls.
    run = replace(search(200, "agents", goodput=80, series=[flow]), plan=plan)
    assert sized(run, "--rate 400")["needed"] == 10
    assert sized(run, "--agents 1053 --think 10s")["demand"] == 100


def test_two_counts_give_the_scaling_of_a_server_whose_law_is_known(sized):
    rng = random.Random(1)
    for _ in range(60):
        one, shared = rng.uniform(10, 1000), rng.choice([0, rng.uniform(0, 0.2)])
        few, many = sorted(rng.sample(range(1, 7), 2))

        def truth(replicas, one=one, shared=shared):
            return one * replicas / (1 + shared * (replicas - 1))

        demand = rng.uniform(truth(few), truth(20))
        runs = [search(truth(count), replicas=count) for count in (many, few)]
        needed = sized(runs, f"--rate {demand}")["needed"]
        assert truth(needed - 1) < demand <= truth(needed)


@pytest.mark.parametrize(
    ("loads", "options", "needed"),
    [
        ([100, 180], "--replicas 1,2 --rate 500", 10),
        ([100, 260], "--replicas 1 --replicas 2 --rate 1300", 10),
        ([100, 80], "--replicas 1,1 --rate 800", 10),
        ([100, 200, 300], "--replicas 1,2,4 --rate 250", 3),
        ([100, 90], "--replicas 1,2 --rate 90", 1),
    ],
    ids=["worse than proportional", "better, which is not extended", "repeats", "between two", "within a shared limit"],
)
def test_measured_scaling_replaces_proportion(sized, loads, options, needed):
    assert sized(list(map(search, loads)), options)["needed"] == needed


def test_a_rate_limit_is_multiplied_only_if_it_was_seen_to_grow_with_the_replicas(sized):
    assert sized(search(150, rate_limit=LIMIT), "--rate 150")["replicas"] == 2
    assert sized([search(150 * n, replicas=n, rate_limit=LIMIT) for n in (1, 2)], "--rate 900")["needed"] == 6


@pytest.mark.parametrize(
    ("runs", "options", "words"),
    [
        (search(150, rate_limit=LIMIT), "--rate 151", "rate limit of 200 calls/s, which replicas may share"),
        ([search(150, replicas=n, rate_limit=LIMIT) for n in (1, 2)], "--rate 200", "rate limit"),
        ([search(90, replicas=1), search(180, replicas=2, rate_limit=LIMIT)], "--rate 400", "rate limit"),
        ([search(100), search(104)], "--replicas 1,2 --rate 120", "share a limit.*100/s on 1 and 104/s on 2"),
        ([search(100), search(90)], "--replicas 1,2 --rate 95", "share a limit"),
        ([search(100), search(180)], "--replicas 1,2 --rate 850", "levels off near 900/s"),
        (search(150, safe=None, unconfirmed="it did not recover"), "--rate 1", "no safe load: it did not recover"),
        (replace(search(150), status="interrupted", exit_code=3), "--rate 1", "not a valid measurement"),
        (search(150, delays=(Delay("scale_out", 30),)), "--rate 1", "scaled out.*--replicas"),
        (search(8, "concurrency", goodput=100), "--rate 800", "8 sessions that waited"),
        (search(150), "--agents 10", "--think"),
        ([search(100), search(200)], "--rate 1", "how many replicas"),
        (search(100, replicas="two"), "--rate 1", "not a count"),
        (
            [search(100), replace(search(200), plan={"workload": [{"tool": "x"}]})],
            "--replicas 1,2 --rate 1",
            "workloads",
        ),
    ],
)
def test_it_refuses_with_the_reason(sized, runs, options, words):
    with pytest.raises(CannotStart, match=words):
        sized(runs, options)


@pytest.mark.parametrize(("name", "words"), [("format-1", "earlier release"), ("format-1-steady", "a steady run")])
def test_a_stored_run_with_no_safe_load_is_refused(name, words):
    with pytest.raises(CannotStart, match=words):
        command.main([str(ROOT / "tests/fixtures" / name), "--rate", "1"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "--rate --agents is required"),
        ("--rate 0", "more than 0"),
        (f"--rate {math.inf}", "Write a rate"),
        ("--rate 1 --think 1s", "--think needs --agents"),
        ("--agents 0", "at least 1"),
        ("--agents 5,000 --think 1s", "comma"),
        ("--agents 5 --think soon", "Write a duration"),
        ("--rate 1 --replicas 1,2", "one count for each run"),
        ("--rate 1 --replicas 0", "at least 1"),
    ],
)
def test_a_bad_option_is_named(printed, capsys, options, words):
    with pytest.raises(SystemExit, match="2"):
        printed(search(150), options)
    assert words in capsys.readouterr().err
