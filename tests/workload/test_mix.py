import uuid
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.errors import CannotStart
from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Retry
from loadgen.workload.template.syntax import escaped, parse
from tests.workload.scripted import Scripted, arguments_of, plan_of, text, tool, tried, workload_of


def rendered(args, *tools, iterations=1, **options):
    return arguments_of(workload_of(plan_of({"tool": "t", "args": args}), *tools, **options), iterations)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from([0.1, 0.25, 1, 2, 7, 50, 1 / 3]), min_size=1, max_size=6), st.integers(0, 3))
def test_every_stretch_of_iterations_keeps_the_weights(weights, worker):
    entries = [Entry(tool=str(index), weight=weight) for index, weight in enumerate(weights)]
    workload, counts = workload_of(plan_of(), entries=entries, worker=worker, workers=4), Counter()
    for iteration in range(1, 300):
        counts[workload.next().name] += 1
        assert all(
            abs(counts[entry.tool] - iteration * entry.weight / sum(weights)) <= len(weights) for entry in entries
        )


def test_fixed_arguments_give_the_same_request_each_time():
    workload = workload_of(plan_of({"tool": "t", "args": {"a": "{{ payload(1KiB) }}"}, "expect": {"contains": "x"}}))
    request = workload.next()
    assert request is workload.next()
    assert len(request.params["arguments"]["a"]) == 1024


@pytest.mark.parametrize(
    ("entry", "method", "params"),
    [
        ({"method": "ping"}, "ping", {}),
        ({"resource": "a://{{ worker }}"}, "resources/read", {"uri": "a://0"}),
        ({"resource": "a://{p}{?q,r}", "args": {"p": "x/y", "q": 0}}, "resources/read", {"uri": "a://x%2Fy?q=0"}),
        ({"prompt": "p", "args": {"n": 2}}, "prompts/get", {"name": "p", "arguments": {"n": "2"}}),
        (
            {"complete": "a://{p}", "args": {"p": "x"}},
            "completion/complete",
            {"ref": {"type": "ref/resource", "uri": "a://{p}"}, "argument": {"name": "p", "value": "x"}},
        ),
    ],
)
def test_each_kind_of_entry_makes_its_request(entry, method, params):
    request = workload_of(plan_of(entry)).next()
    assert (request.method, request.params, request.name) == (method, params, next(iter(entry.values())))


def test_a_prompt_gets_generated_strings():
    catalog = Catalog(prompts=[{"name": "p", "arguments": [{"name": "city", "required": True}]}])
    cities = {each["city"] for each in arguments_of(workload_of(plan_of({"prompt": "p"}), catalog=catalog), 20)}
    assert {"London", "Tokyo"} <= cities


def test_each_call_has_a_fresh_idempotency_key_beside_generated_arguments():
    entry = {"tool": "t", "idempotency_key": "key", "retry": 2, "progress": True}
    workload = workload_of(plan_of(entry), tool("t", None, n="integer", key="string"))
    assert len({uuid.UUID(each["key"]) for each in arguments_of(workload, 50)}) == 50
    assert (workload.next().retry, workload.next().progress) == (Retry(2, 0.1), True)


def test_the_counter_is_unique_across_preflight_and_the_fleet():
    plan, server = plan_of({"tool": "t", "args": {"n": "{{ counter }}"}}), Scripted()
    tried(plan, server)
    fleet = [each for worker in range(3) for each in arguments_of(workload_of(plan, worker=worker, workers=3), 20)]
    assert len({each["n"] for each in server.arguments + fleet}) == 61


def test_the_seed_repeats_random_values_but_not_ids():
    args = {"id": "{{ uuid }}", "r": "{{ random_text(8) }} {{ random_float(1, 2) }}"}
    (first,), (again,), (other,) = rendered(args), rendered(args), rendered(args, seed=1)
    assert first["r"] == again["r"] != other["r"]
    assert first["id"] != again["id"]
    assert uuid.UUID(first["id"]).version == 4


def test_random_values_cover_their_range_and_each_is_drawn_apart():
    args = {"a": "{{ random_int(1, 3) }}", "b": "{{random_int(1,3)}}", "c": "{{ random_choice('x,}', 2) }}"}
    drawn = rendered(args, iterations=200)
    assert len({(each["a"], each["b"]) for each in drawn}) == 9
    assert {each["c"] for each in drawn} == {"x,}", 2}


@settings(derandomize=True, deadline=None)
@given(st.text("{}$\"' a"))
def test_escaped_text_comes_back_as_it_was(written):
    assert "".join(parse(escaped(written))) == written
    assert "${" not in escaped(written)


def test_fixed_values_take_the_schemas_type_only_where_nothing_is_lost():
    types = {"a": "string", "b": "integer", "c": "integer", "d": "boolean", "e": "string", "f": "integer"}
    (sent,) = rendered({"a": 7, "b": "7", "c": "007", "d": "true", "e": True, "f": 1.5}, tool("t", **types))
    assert sent == {"a": "7", "b": 7, "c": "007", "d": True, "e": "true", "f": 1.5}


def test_types_are_found_through_references_unions_and_lists():
    described = tool("t", o={"anyOf": [{"$ref": "#/$defs/o"}, {"type": "null"}]})
    described["inputSchema"]["$defs"] = {"o": {"properties": {"ids": {"type": "array", "items": {"type": "string"}}}}}
    assert rendered({"o": {"ids": ["{{ random_int(5, 5) }}"]}}, described) == [{"o": {"ids": ["5"]}}]


def test_all_template_mistakes_are_reported_at_once_with_their_places():
    args = {"a": "{{ uuidd }}", "b": "{{ random_int(9) }}", "c": "{{ oops", "d": "{{ payload(1GiB) }}", "e": "{{ 1+ }}"}
    flow = {"flow": "f", "steps": [{"tool": "t", "args": {"x": "{{ later }}"}}, {"tool": "t", "save": {"later": "x"}}]}
    with pytest.raises(CannotStart) as refusal:
        workload_of(plan_of({"tool": "t", "args": args}, flow, headers={"X-User": "{{ nobody }}"}))
    for part in [*(f"workload[0].args.{key}" for key in args), "workload[1].steps[0].args.x", "X-User", '"uuid"?']:
        assert part in str(refusal.value)


FLOW = {
    "flow": "browse",
    "steps": [
        {"tool": "find", "args": {}, "save": {"hit": "hits[0]"}},
        {"think": "2s"},
        {
            "parallel": [
                {
                    "tool": "read",
                    "args": {"id": "{{ hit.id }}", "u": "{{ uuid }}"},
                    "expect": {"contains": "{{ uuid }}"},
                },
                {
                    "tool": "echo",
                    "args": {"u": "{{ uuid }}"},
                    "expect": {"contains": "{{ uuid }}"},
                    "save": {"n": "name"},
                },
            ]
        },
        {"resource": "a://{{ n }}"},
    ],
}


def test_a_flow_passes_saved_values_on_and_fans_out():
    server = Scripted(lambda request: text({"hits": [{"id": 7}]} if request.name == "find" else request.params))
    flow = workload_of(plan_of(FLOW), tool("read", id="string")).next()
    flow.run(server)
    assert (flow.name, server.pauses, server.batches) == ("browse", [2], [2])
    assert server.arguments[1]["id"] == "7"
    assert server.arguments[1]["u"] != server.arguments[2]["u"]
    assert server.requests[3].params == {"uri": "a://echo"}


def test_a_missing_path_fails_the_call_that_should_have_given_it():
    server = Scripted(lambda request: text({"hits": []}))
    with pytest.raises(Failure, match=r"expectation: nothing at hits\[0\]"):
        workload_of(plan_of(FLOW)).next().run(server)
    assert len(server.requests) == 1
