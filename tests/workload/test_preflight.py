from pathlib import Path

import pytest

from loadgen.errors import CannotStart
from loadgen.plan.document import parse_document
from loadgen.plan.loading import plan_from
from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, Kind
from loadgen.workload.preflight.entries import NothingToCall
from loadgen.workload.starter import starter_plan
from tests.workload.scripted import Scripted, arguments_of, plan_of, text, tool, tried, workload_of


def failing(*failures):
    left = list(failures)
    return Scripted(lambda request: left.pop(0) if left else text("ok"))


def loaded(written):
    document = parse_document(written.encode(), "plan").data
    return plan_from({"target": {"command": ["x"]}} | document, Path(), "plan")


def test_with_no_workload_only_harmless_read_only_tools_are_called():
    slow = tool("long-running", duration={"type": "number", "default": 10})
    research = tool("research") | {"execution": {"taskSupport": "required"}}
    tools, server = [tool("read"), tool("write", "idempotentHint"), tool("get-env"), slow, research], Scripted()
    result = tried(plan_of(), server, *tools)
    assert [(request.name, request.task) for request in server.requests] == [("read", False), ("research", True)]
    assert [(entry.tool, entry.task) for entry in result.entries] == [("read", False), ("research", True)]
    assert list(result.left_out) == ["get-env", "long-running"]


def test_the_run_uses_only_generated_arguments_that_worked():
    def answer(request):
        works = request.name == "picky" and request.params["arguments"]["x"] != "bad"
        return text("ok") if works else Failure(Kind.TOOL_ERROR, "no such thing")

    tools = [tool("picky", x={"enum": ["bad", "{{ uuid }}"]}), tool("never", x="string")]
    result = tried(plan_of(), Scripted(answer), *tools)
    entries = [Entry.model_validate_json(entry.model_dump_json()) for entry in result.entries]
    assert arguments_of(workload_of(plan_of(), *tools, entries=entries), 5) == [{"x": "{{ uuid }}"}] * 5
    assert "no such thing" in result.left_out["never"]
    assert any("never" in warning for warning in result.warnings)


def test_with_nothing_to_call_the_message_holds_lines_that_load():
    server = Scripted()
    with pytest.raises(NothingToCall) as refusal:
        tried(plan_of(), server, tool("send", None, to={"const": "me"}))
    (entry,) = loaded(str(refusal.value).partition("\n\n")[2]).workload
    assert (entry.tool, entry.args, server.requests) == ("send", {"to": "me"}, [])


def test_subscriptions_alone_need_no_calls():
    assert tried(plan_of(subscribe=["a://b"]), Scripted(), tool("read")).entries == []


@pytest.mark.parametrize(
    ("hint", "failure", "sent"),
    [
        ("readOnlyHint", Failure(Kind.TOOL_ERROR), 3),
        ("idempotentHint", Failure("http_503", status=503), 3),
        ("readOnlyHint", Failure("http_401", status=401), 1),
        ("readOnlyHint", Failure(Kind.JSONRPC_ERROR, error={"code": -32602}), 1),
        ("readOnlyHint", Failure(Kind.TIMEOUT), 2),
        (None, Failure(Kind.CONNECT_FAILED), 3),
        (None, Failure(Kind.CONNECTION_LOST), 1),
        (None, Failure(Kind.TOOL_ERROR), 1),
        (None, Failure(Kind.TIMEOUT), 1),
    ],
)
def test_a_call_is_repeated_only_where_that_is_safe_and_may_help(hint, failure, sent):
    server = Scripted(lambda request: failure)
    with pytest.raises(CannotStart, match=failure.kind):
        tried(plan_of({"tool": "t", "args": {}}), server, tool("t", hint))
    assert len(server.requests) == sent


@pytest.mark.parametrize("hint", [None, "idempotentHint"])
def test_a_tool_that_writes_is_called_once_if_it_works(hint):
    server = Scripted()
    tried(plan_of("t"), server, tool("t", hint, x="string"))
    assert len(server.requests) == 1


def test_a_flow_that_has_written_is_not_run_again():
    server = Scripted(lambda request: text("ok") if request.name == "write" else Failure(Kind.CONNECT_FAILED))
    with pytest.raises(CannotStart, match="at read"):
        tried(plan_of({"flow": "f", "steps": ["write", "read"]}), server, tool("write", None), tool("read"))
    assert len(server.requests) == 2


def test_a_flow_is_tried_with_its_pauses_only_if_it_needs_them():
    server = Scripted(lambda request: text("done" if server.pauses or request.name == "start" else "running"))
    steps = ["start", {"think": "5s"}, {"parallel": [{"tool": "poll", "expect": {"contains": "done"}}]}]
    tools = [tool("start"), tool("poll")]
    (entry,) = tried(plan_of({"flow": "job", "steps": steps}), server, *tools).entries
    assert (len(server.requests), server.pauses) == (4, [5])
    workload_of(plan_of(), *tools, entries=[Entry.model_validate_json(entry.model_dump_json())]).next().run(server)
    assert (len(server.requests), server.pauses) == (6, [5, 5])


def test_a_tool_that_asks_to_be_a_task_is_called_as_one():
    needed = {"requiredCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}}}
    refusal = Failure(Kind.JSONRPC_ERROR, error={"code": -32021, "data": needed})
    server = Scripted(lambda request: text("ok") if request.task else refusal)
    (entry,) = tried(plan_of("t"), server, tool("t", None)).entries
    assert (entry.task, len(server.requests)) == (True, 2)
    with pytest.raises(CannotStart):
        tried(plan_of("t"), Scripted(lambda request: refusal), tool("t"))


def test_an_entry_cannot_have_an_objective_for_memory():
    with pytest.raises(CannotStart, match="Memory belongs to the whole server"):
        plan_of({"tool": "t", "slo": {"memory_growth": "5MiB/min"}})


def test_a_passing_fault_is_a_warning():
    result = tried(plan_of("t"), failing(Failure("http_502", status=502)), tool("t"))
    assert "http_502" in result.warnings[0]
    assert [(sample.method, sample.name, sample.result) for sample in result.samples] == [("tools/call", "t", "ok")]


def test_fifty_hanging_tools_cost_a_few_deadlines():
    server = Scripted(lambda request: text("ok") if request.name == "good" else Failure(Kind.TIMEOUT))
    result = tried(plan_of(), server, *(tool(f"t{number}") for number in range(50)), tool("good"))
    assert [entry.tool for entry in result.entries] == ["good"]
    assert len(server.requests) - sum(server.batches) + len(server.batches) == 4


def test_every_entry_that_cannot_work_is_reported_at_once():
    server = Scripted(lambda request: Failure("http_421", "wrong host", status=421))
    with pytest.raises(CannotStart) as refusal:
        tried(plan_of("serch", {"tool": "pay", "retry": 2}, "search"), server, tool("search"), tool("pay", None))
    for part in ['Did you mean "search"?', "idempotency_key", "wrong host", "its public name"]:
        assert part in str(refusal.value)
    assert [request.name for request in server.requests] == ["search"]


def test_an_idempotency_key_allows_retries_and_an_unlisted_tool_is_tried_if_none_is_listed():
    assert tried(plan_of({"tool": "pay", "retry": 2, "idempotency_key": "key"}), Scripted()).entries


def test_samples_hold_no_environment_and_no_credential():
    server = Scripted(
        lambda request: text({"HOME": "hunter1"} if request.name == "get-env" else {"api_key": "hunter2"})
    )
    assert "hunter" not in repr(tried(plan_of("get-env", "config"), server, tool("get-env"), tool("config")).samples)


NASTY = 'a\n  - tool: evil\u2028\x85\r\x1b\ufffe"#: {{ uuid }} ${HOME} é😀'


def test_a_starter_plan_calls_only_what_is_safe_whatever_the_server_says():
    described = {"name": NASTY, "description": NASTY}
    catalog = Catalog(
        server=described,
        tools=[tool(NASTY, **{NASTY: {"const": NASTY}, "null": {"const": "007"}}) | described, tool("bad")],
        resources=[described | {"uri": NASTY}],
        resource_templates=[described | {"uriTemplate": "a://{id}"}],
        prompts=[described],
    )
    catalog.tools.append(tool("write" + NASTY, None, x={"const": NASTY}))
    written = starter_plan({"command": ["npx", "-y", "a b"]}, catalog, {"bad": NASTY})
    plan = loaded(written)
    assert (plan.target.command, [entry.tool for entry in plan.workload]) == (["npx", "-y", "a b"], [NASTY])
    assert arguments_of(workload_of(plan, catalog=catalog), 1) == [{NASTY: NASTY, "null": "007"}]
    uncommented = written.replace("  # - ", "  - ").replace("  #   ", "    ")
    assert len(loaded(uncommented).workload) == 6


def test_a_starter_plan_with_no_safe_tool_still_loads():
    plan = loaded(starter_plan({"command": ["x"]}, Catalog(tools=[tool("write", None)]), {}))
    assert [entry.method for entry in plan.workload] == ["tools/list"]
