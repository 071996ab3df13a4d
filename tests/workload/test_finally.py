import pytest

from loadgen.errors import CannotStart
from loadgen.plan.model import Entry
from loadgen.protocol.failure import Failure, Kind
from tests.workload.scripted import Scripted, plan_of, text, tool, tried, workload_of

CREATE = {"tool": "create", "args": {}, "save": {"id": "id"}}
DELETE = {"tool": "delete", "args": {"id": "{{ id }}"}}
ORDER = {"flow": "order", "steps": [CREATE, "pay"], "finally": [DELETE, "log_out"]}


def failing_at(*names):
    return Scripted(
        lambda request: Failure(Kind.TOOL_ERROR, request.name) if request.name in names else text({"id": 7})
    )


def names_of(server):
    return [request.name for request in server.requests]


@pytest.mark.parametrize(
    ("failing", "called"),
    [
        ([], ["create", "pay", "delete", "log_out"]),
        (["pay"], ["create", "pay", "delete", "log_out"]),
        (["delete"], ["create", "pay", "delete", "log_out"]),
        (["pay", "delete"], ["create", "pay", "delete", "log_out"]),
        (["create"], ["create", "log_out"]),
    ],
)
def test_finally_always_runs_and_the_flow_fails_by_its_first_failure(failing, called):
    server, raised = failing_at(*failing), []
    try:
        workload_of(plan_of(ORDER)).next().run(server)
    except Failure as failure:
        raised.append(failure.detail)
    assert (names_of(server), raised) == (called, failing[:1])


@pytest.mark.parametrize(
    "step",
    [
        CREATE | {"expect": {"contains": "paid"}},
        CREATE | {"save": {"other": "nowhere", "id": "id"}},
        CREATE | {"tool": "typed"},
        {"parallel": ["pay", CREATE]},
    ],
)
def test_what_a_failed_step_made_is_still_removed(step):
    server, typed = failing_at("pay"), tool("typed") | {"outputSchema": {"type": "object"}}
    with pytest.raises(Failure):
        workload_of(plan_of({"flow": "f", "steps": [step], "finally": [DELETE]}), typed).next().run(server)
    assert server.requests[-1].params == {"name": "delete", "arguments": {"id": 7}}


def test_a_flow_that_is_interrupted_cleans_up():
    def interrupt(seconds):
        raise KeyboardInterrupt

    server = failing_at()
    server.think = interrupt
    flow = workload_of(plan_of(ORDER | {"steps": [CREATE, {"think": 1}, "pay"]})).next()
    with pytest.raises(KeyboardInterrupt):
        flow.run(server)
    assert (names_of(server), flow.cleans_up, server.cleaned_up_at) == (["create", "delete", "log_out"], True, 1)


def test_preflight_cleans_up_and_names_both_failures():
    server, tools = failing_at("pay", "delete"), [tool(name, None) for name in ("create", "pay", "delete", "log_out")]
    with pytest.raises(CannotStart, match=r"at pay, .* `finally` failed too.* at delete"):
        tried(plan_of(ORDER), server, *tools)
    assert names_of(server) == ["create", "pay", "delete", "log_out"]


def test_finally_reaches_the_workers_with_its_generated_arguments():
    tools = [tool("create"), tool("pay"), tool("delete"), tool("log_out", user={"const": "me"})]
    (entry,) = tried(plan_of(ORDER), failing_at(), *tools).entries
    server, entries = failing_at(), [Entry.model_validate_json(entry.model_dump_json())]
    workload_of(plan_of(), *tools, entries=entries).next().run(server)
    assert server.arguments[2:] == [{"id": 7}, {"user": "me"}]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"tool": "t", "finally": ["t"]}, r"workload\[0\]\.finally: This fits flow"),
        (ORDER | {"finally": [ORDER]}, r"finally\[0\]\.flow: Flows do not nest"),
        (ORDER | {"steps": ["pay"]}, r"workload\[0\]\.finally\[0\]\.args\.id"),
    ],
)
def test_a_mistake_in_finally_is_reported_with_its_place(entry, said):
    with pytest.raises(CannotStart, match=said):
        workload_of(plan_of(entry))
