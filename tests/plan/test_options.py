import math
from pathlib import Path

import pytest

from loadgen.plan.loading import load_plan
from loadgen.plan.model import Entry, Load, Plan, Target
from loadgen.plan.options import Options


def test_nothing_at_all_is_a_valid_plan():
    assert load_plan(None, Options()) == Plan()


@pytest.mark.parametrize(
    ("planned", "options", "expected"),
    [
        ("", {"users": 32, "run_time_s": 30}, Load(concurrency=32, duration=30)),
        ("", {"users": 32}, Load(concurrency=32, duration=math.inf)),
        ("", {"users": 4, "rate": "500", "spawn_rate": 2}, Load(rate=500, sessions=4, open_rate=2)),
        ("", {"users": 4, "max": 90}, Load(max=90, sessions=4)),
        ("knee: rate", {"users": 4}, Load(knee="rate", sessions=4)),
        ("max: 50", {"users": 4, "run_time_s": 1}, Load(concurrency=4, duration=1)),
        ("Agents: 9, duration: 5s", {"users": 4}, Load(agents=4, duration=5)),
        ("rate: 9, duration: 5s", {"users": 4, "run_time_s": 7}, Load(rate=9, sessions=4, duration=7)),
        ("stages: [{rate: 1, duration: 1}]", {"users": 4}, Load(stages=[{"rate": 1, "duration": 1}], sessions=4)),
        ("stages: [{agents: 1, duration: 1}]", {"users": 4}, Load(agents=4, duration=math.inf)),
        ("knee: agents, max: 50, deadline: 2s", {"rate": 7}, Load(rate=7, deadline=2)),
        ("agents: 9, duration: 5s", {"max": 70}, Load(knee="agents", max=70)),
    ],
)
def test_options_override_the_load(read, planned, options, expected):
    assert read(f"load: {{{planned}}}", **options).load == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"run_time_s": 30}, "-t: load.duration: A knee search"),
        ({"rate": 5, "max": 9}, "--mcp-max"),
        ({"rate": "-1"}, "--mcp-rate: load.rate"),
        ({"url": "localhost:8000/mcp"}, "-H: target.url: The URL has no scheme"),
        ({"url": "http://h", "stdio": "x"}, "Keep one"),
        ({"stdio": "x", "headers": ["A: b"]}, "--mcp-header: target.headers: This fits only a url"),
        ({"args": "{}"}, "--mcp-tool"),
        ({"tool": "t", "args": "{q: 1}"}, "JSON object"),
        ({"tool": "t", "args": '{"q": NaN}'}, "JSON object"),
        ({"tool": "t", "args": '{"q":' * 100 + "1" + "}" * 100}, "nested"),
        ({"headers": ["Bearer hunter2"]}, "Name: value"),
        ({"headers": ["Bearer hunter2: x"]}, "valid name"),
        ({"labels": ["x"]}, "name=value"),
    ],
)
def test_a_wrong_option_is_named(refused, options, expected):
    message = refused("{}", **options)
    assert expected in message
    assert "hunter2" not in message


def test_options_replace_the_workload_and_single_settings(read):
    plan = read(
        "target: {url: 'http://h', headers: {x-a: '1', X-B: '2'}, tokens: t}\nworkload: [a, b]\nlabels: {a: b}",
        tool="c",
        args='{"n": 1}',
        headers=["X-A: 3", "Authorization:Bearer z"],
        client="SDK",
        labels=["c=d=e"],
        ca_file="ca.pem",
        raw=True,
    )
    assert plan.workload == [Entry(tool="c", args={"n": 1})]
    headers = {"X-A": "3", "X-B": "2", "Authorization": "Bearer z"}
    assert plan.target == Target(url="http://h", headers=headers, client="sdk", ca_file=str(Path.cwd() / "ca.pem"))
    assert (plan.labels, plan.raw) == ({"a": "b", "c": "d=e"}, True)


def test_a_new_address_drops_what_no_longer_fits(read):
    assert read("target: {url: 'http://h', headers: {A: b}}", stdio="x y").target == Target(command=["x", "y"])
    assert read("target: {command: x, env: {A: b}, pool: 2}", url="http://h").target == Target(url="http://h")
    assert read("target: {config: absent.json, server: a}", url="http://h").target == Target(url="http://h")


def test_credentials_follow_a_new_origin_only_aloud_and_never_into_the_clear(read, refused, caplog):
    plan = "target: {url: 'https://a.example/mcp?k=hunter2', headers: {X-Key: hunter2, Host: a}}"
    read(plan, url="https://A.example:443/other")
    assert not caplog.text
    assert read(plan, url="https://u:hunter2@b.example/mcp").target.headers == {"X-Key": "hunter2"}
    assert "written for https://a.example, will go to https://b.example." in caplog.text
    assert "hunter2" not in caplog.text
    assert "unencrypted" in refused(plan, url="http://b.example/mcp")
