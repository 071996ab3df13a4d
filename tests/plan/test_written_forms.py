import json
import math
from operator import attrgetter
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from loadgen.cli import schema as schema_command
from loadgen.errors import CannotStart
from loadgen.plan import model
from loadgen.plan.credentials import shown
from loadgen.plan.document import parse_document
from loadgen.plan.loading import plan_from
from loadgen.plan.model import Entry, Plan
from loadgen.plan.values import GrowthRate

SCHEMA_TEXT = (Path(__file__).parents[2] / "plan.schema.json").read_text()
SCHEMA = jsonschema.Draft202012Validator(json.loads(SCHEMA_TEXT))

FORMS = [
    *(
        (f"load: {{deadline: {written}}}", "load.deadline", seconds)
        for written, seconds in {
            "30s": 30, "250ms": 0.25, "1m30s": 90, "2 min": 120, "1.5h": 5400, "500us": 0.0005, "7": 7, "1M 5S": 65
        }.items()
    ),
    ("load: {rate: 500/s, duration: forever}", "load.duration", math.inf),
    ("load: {rate: 600/min}", "load.rate", 10),
    ("load: {rate: 1_000}", "load.rate", 1000),
    ("load: {abandon: 100%}", "load.abandon", 1),
    ("load: {session_life: 20}", "load.session_life", 20),
    ("load: {think: 2s}", "load.think.mean", 2),
    ("load: {think: 1s..3s}", "load.think.distribution", "uniform"),
    ("load: {think: 100..300ms}", "load.think.mean", 0.2),
    ("load: {think: {distribution: uniform, mean: 2s}}", "load.think.max", 4),
    ("load: {think: {distribution: lognormal, mean: 2s, max: 1m}}", "load.think.max", 60),
    ("load: {stages: [{rate: 0, duration: 1s}, {rate: 5, duration: 1m, ramp: yes}]}", "load.rate", None),
    ("slo: {errors: 1%}", "slo.errors", 0.01),
    ("slo: {errors: 0.01}", "slo.errors", 0.01),
    ("slo: {errors: 0}", "slo.errors", 0),
    ("slo: {p99: 250ms, p99.9: 1s, P99_99: 2s}", "slo.percentiles", {99: 0.25, 99.9: 1, 99.99: 2}),
    ("target: {max_message: 64KiB}", "target.max_message", 65536),
    ("target: {max_message: 1 MB}", "target.max_message", 1_000_000),
    ("target: {protocol: 2025-11-25}", "target.protocol", "2025-11-25"),
    ("target: http://localhost:1/mcp", "target.url", "http://localhost:1/mcp"),
    ("target: {command: \"python 'my server.py' -v\"}", "target.command", ["python", "my server.py", "-v"]),
    ("target: {command: [uv, 3.10, 007, True]}", "target.command", ["uv", "3.10", "007", "True"]),
    ("target: {command: A=1 server}", "target.env", {"A": "1"}),
    ("target: {command: x, env: {V: 1.10, on: no}, pool: per-session}", "target.env", {"V": "1.10", "on": "no"}),
    ("target: {tokens: abc, proxy: false}", "target.tokens", ["abc"]),
    ("target: {answers: {elicitation: decline}}", "target.answers.elicitation", "decline"),
    ("labels: {build: 1e3}", "labels", {"build": "1e3"}),
    ("data: {q: /q.csv}", "data", {"q": model.DataFile(file="/q.csv")}),
    ("workload: [a, {tool: a}]", "workload", [Entry(tool="a")] * 2),
    ("workload: a", "workload", [Entry(tool="a")]),
    (
        "workload: [{tool: a, retry: 5, expect: {contains: 42}}]",
        "workload",
        [Entry(tool="a", retry=model.RetryPolicy(attempts=5), expect=model.Expect(contains=["42"]))],
    ),
    ("workload: [{flow: f, steps: [{tool: a, save: {x: id}}, {think: 0}, {parallel: [b, c]}]}]", "raw", False),
    ("target:\nworkload:\nload:\nslo:\ndata:\n", "load.sessions", 16),
    ("# nothing yet\n", "target.is_named", False),
]  # fmt: skip


@pytest.mark.parametrize(("text", "field", "expected"), FORMS)
def test_a_written_form_is_read_travels_is_stored_and_passes_the_schema(read, text, field, expected):
    plan = read(text)
    assert attrgetter(field)(plan) == expected
    assert Plan.model_validate_json(plan.model_dump_json()) == plan
    again = plan_from(shown(plan), Path("/"), "summary.json")
    assert again.model_copy(update={"target": plan.target}) == plan
    SCHEMA.validate(parse_document(text.encode(), "plan").data)
    SCHEMA.validate(shown(plan))


def test_the_published_schema_is_current(capsys):
    assert schema_command.main([]) == 0
    assert capsys.readouterr().out == SCHEMA_TEXT, "run: loadgen schema > plan.schema.json"
    jsonschema.Draft202012Validator.check_schema(SCHEMA.schema)


@pytest.mark.parametrize(
    "plan",
    [{"lod": {}}, {"slo": {"p99": 250}}, {"slo": {"errors": 1}}, {"load": {"knee": "x"}}, {"workload": [{"x": 1}]}],
)
def test_the_schema_flags_mistakes(plan):
    assert not SCHEMA.is_valid(plan)


def test_arguments_escape_the_traps_of_yaml_1_1(read):
    plan = read("""
        workload:
          - tool: t
            args: {zip: 00123, no: no, a: on, at: 12:30, day: 2024-01-01, n: 1e3, i: -4, u: 1_000, z: null, t: true,
                   Name: 5, env: {N: 1}, 7: x, s: !!str 5}
    """)
    assert plan.workload[0].args == {
        "zip": "00123",
        "no": "no",
        "a": "on",
        "at": "12:30",
        "day": "2024-01-01",
        "n": 1000.0,
        "i": -4,
        "u": "1_000",
        "z": None,
        "t": True,
        "Name": 5,
        "env": {"N": 1},
        "7": "x",
        "s": "5",
    }


def test_letter_case_bom_and_crlf_change_nothing(read):
    clean = read("load:\n  knee: agents\n  max_in_flight: 5\nworkload:\n- {tool: Find, args: {Q: A}}\n")
    typed = "\ufeffLoad:\r\n  KNEE: Agents\r\n  maxInFlight: 5\r\nWorkload:\r\n- {Tool: Find, Args: {Q: A}}\r\n"
    assert read(typed.encode()) == read(typed.encode("utf-16-le")) == clean


def test_anchors_and_merges_work(read):
    plan = read("workload:\n- &a {tool: x, args: &b {n: 1}}\n- {<<: *a, tool: y}\n- {tool: z, args: *b}\n- *a")
    assert [(entry.tool, entry.args) for entry in plan.workload] == [(name, {"n": 1}) for name in "xyzx"]


def test_paths_are_relative_to_the_plan_and_need_not_exist(read, tmp_path):
    assert read("target: {command: x}").target.cwd == str(tmp_path)
    target = read("target: {ca_file: ca.pem, cert_file: ~/c.pem, key_file: '${KEY}'}").target
    assert (target.ca_file, target.cert_file, target.key_file) == (
        f"{tmp_path}/ca.pem",
        f"{Path.home()}/c.pem",
        "${KEY}",
    )


@pytest.mark.parametrize(
    ("url", "nearby"),
    {
        "http://localhost:${PORT}/mcp": True,
        "http://u:p@127.0.0.2/": True,
        "https://[::1]:8/": True,
        "http://localhost.example.com/": False,
        "http://127.0.0.1@example.com/": False,
        "${URL}": False,
    }.items(),
)
def test_only_a_loopback_host_is_nearby(url, nearby):
    assert model.Target(url=url).is_nearby is nearby


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.dictionaries(st.text(), JSON, max_size=3), st.sampled_from([None, 2, "\t"]), st.booleans())
def test_a_json_plan_keeps_its_arguments(args, indent, ensure_ascii):
    args |= {"awkward": "😀 \u2028 \x85 \x7f \\ud83d\\ude00"}
    content = json.dumps({"workload": [{"tool": "t", "args": args}]}, indent=indent, ensure_ascii=ensure_ascii)
    assert parse_document(content.encode(), "plan.json").validated(Plan, Path()).workload[0].args == args


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    math.inf,
    math.nan,
    10**40,
    "",
    "x",
    "1e999",
    "~x",
    [],
    [[]],
    [None],
    {},
    {"a": {}},
]


@pytest.mark.parametrize(
    ("section", "placed"),
    [
        (Plan, lambda fields: fields),
        (model.Target, lambda fields: {"target": fields}),
        (model.OAuth, lambda fields: {"target": {"oauth": {"client_id": "a", "client_secret": "b"} | fields}}),
        (model.Answers, lambda fields: {"target": {"answers": fields}}),
        (model.Load, lambda fields: {"load": fields}),
        (model.Think, lambda fields: {"load": {"think": {"distribution": "uniform"} | fields}}),
        (model.Slo, lambda fields: {"slo": fields}),
        (Entry, lambda fields: {"workload": [{"tool": "t"} | fields]}),
        (model.Expect, lambda fields: {"workload": [{"tool": "t", "expect": fields}]}),
    ],
)
def test_any_value_anywhere_is_refused_cleanly_or_travels(section, placed):
    for name in section.model_fields:
        for value in ODD_VALUES:
            try:
                plan = plan_from(placed({name: value}), Path("/"), "plan")
            except CannotStart:
                continue
            assert Plan.model_validate_json(plan.model_dump_json()) == plan


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ("{knee: agents, max: 600/min}", (None, 10)),
        ("{knee: concurrency, max: 8, max_rate: 50}", (8, 50)),
        ("{max: 50/s}", (50, None)),
    ],
)
def test_a_cap_that_is_written_as_a_rate_limits_calls_in_any_search(read, load, expected):
    load = read(f"load: {load}").load
    assert (load.max, load.max_rate) == expected


@pytest.mark.parametrize(("written", "expected"), [("5MiB/min", 5 << 20), ("6 MB / h", 100_000), ("1KiB/s", 61_440)])
def test_growth_is_read_as_bytes_a_minute_and_survives_being_stored(written, expected):
    growth = TypeAdapter(GrowthRate)
    assert growth.validate_json(growth.dump_json(growth.validate_python(written))) == expected
