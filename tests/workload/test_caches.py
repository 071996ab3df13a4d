"""A load that repeats its arguments measures the server's cache."""

import json
from random import Random

import jsonschema
import pytest
from hypothesis import given, settings

from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.revision import STATELESS_REVISION, RequestEncoder
from tests.workload.scripted import Scripted, arguments_of, plan_of, text, tool, tried, workload_of
from tests.workload.test_arguments import SCHEMAS, holding

REFUSED = Failure(Kind.TOOL_ERROR, "no such thing")


def mix_after_preflight(entries, server, *tools, catalog=None, **options):
    """The entries travel as JSON, as they do to a worker."""
    result = tried(plan_of(*entries), server, *tools, catalog=catalog)
    entries = [Entry.model_validate_json(entry.model_dump_json()) for entry in result.entries]
    return workload_of(plan_of(), *tools, catalog=catalog, entries=entries, **options)


def distinct(values):
    return len({json.dumps(value, sort_keys=True) for value in values})


@pytest.mark.parametrize(
    "free",
    [
        {"query": "string"},
        {"query": {"type": "string", "examples": ["cats"], "default": "cats"}},
        {"topic": {"type": "string", "pattern": "^[a-z0-9]+$", "maxLength": 12}},
        {"to": {"type": "string", "format": "email"}, "page": {"type": "string", "format": "uri"}},
        {"trace": {"type": "string", "format": "uuid"}},
        {"filter": {"type": "object", "properties": {"tags": {"type": "array"}}, "required": ["tags"]}},
        {"a": "number", "b": "number"},
    ],
    ids=lambda free: str(free)[:40],
)
def test_generated_arguments_are_valid_and_never_repeat_across_the_fleet(free):
    described = tool("t", mode={"enum": ["fast", "exact"]}, **free)
    fleet = [mix_after_preflight([], Scripted(), described, worker=worker, workers=3) for worker in range(3)]
    sent = [each for mix in fleet for each in arguments_of(mix, 100)]
    assert distinct(sent) == 300
    oracle = jsonschema.Draft202012Validator(described["inputSchema"], format_checker=jsonschema.FormatChecker())
    assert all(map(oracle.is_valid, sent))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SCHEMAS)
def test_a_serial_number_keeps_any_schema(schema):
    described = tool("t") | {"inputSchema": holding(schema)}
    oracle = jsonschema.Draft202012Validator(holding(schema), format_checker=jsonschema.FormatChecker())
    for arguments in arguments_of(mix_after_preflight([], Scripted(), described), 20):
        oracle.validate(arguments)


def test_a_rerun_keeps_its_seeded_words_but_not_its_serial_numbers():
    first, again = (arguments_of(workload_of(plan_of("t"), tool("t", q="string"), run_id=run), 40) for run in "ab")
    assert [each["q"][:-9] for each in first] == [each["q"][:-9] for each in again]
    assert distinct(first + again) == 80


@pytest.mark.parametrize("free", [{"q": "string"}, {"q": "string", "topic": "string"}, {"a": "number"}])
def test_spliced_bytes_say_what_the_request_says_also_after_the_encoder_changes(free):
    mix, encoder = mix_after_preflight([], Scripted(), tool("t", **free)), RequestEncoder(STATELESS_REVISION, {}, {})
    encoded = 0
    for count in range(400):
        if count == 200:
            encoder.cache_key = object()
        request = mix.next()
        if request.wire is None or request.wire.cache_key is not encoder.cache_key:
            request.wire, encoded = encoder.encode(request), encoded + 1
        fresh = encoder.encode(request)
        assert json.loads(b"{" + request.wire.after_id) == json.loads(b"{" + fresh.after_id)
        assert request.wire.headers == fresh.headers
    assert encoded < 80


def test_an_argument_that_is_mirrored_in_a_header_is_encoded_each_time():
    mix = mix_after_preflight([], Scripted(), tool("t", q={"type": "string", "x-mcp-header": "Q"}))
    for _ in range(40):
        request = mix.next()
        assert request.wire is None
        request.wire = RequestEncoder(STATELESS_REVISION, {}, {}).encode(request)


def test_a_tool_with_nothing_free_keeps_its_requests():
    mix = mix_after_preflight([], Scripted(), tool("t", mode={"enum": ["a", "b"]}, path="string", limit={"const": 3}))
    requests = [mix.next() for _ in range(20)]
    assert len(set(map(id, requests))) == 2


def test_a_server_that_refuses_serial_numbers_gets_the_sets_that_worked():
    server = Scripted(lambda request: text("ok") if request.params["arguments"]["topic"].isalpha() else REFUSED)
    sent = arguments_of(mix_after_preflight([], server, tool("t", topic="string")), 50)
    assert all(each["topic"].isalpha() for each in sent)


def test_a_tool_that_writes_gets_serial_numbers_only_in_made_up_values_and_no_extra_call():
    described, server = tool("t", None, title="string", query={"type": "string", "examples": ["a"]}), Scripted()
    sent = arguments_of(mix_after_preflight(["t"], server, described), 50)
    assert (len(server.requests), distinct(each["title"] for each in sent), sent[0]["query"]) == (1, 50, "a")


ORDERS = [{"id": f"o-{number}", "total": 900 + number, "owner": {"id": number}} for number in range(40)]


def shop(listing):
    def answer(request):
        arguments = request.params["arguments"]
        if request.name.startswith(("list", "search")):
            return listing
        return text("ok") if str(next(iter(arguments.values()))).startswith("o-") else REFUSED

    return Scripted(answer)


@pytest.mark.parametrize(
    ("lister", "listing", "argument"),
    [
        ("list_orders", text({"orders": ORDERS}), "order_id"),
        ("listOrders", text(ORDERS), "id"),
        ("search_orders", {"content": [], "structuredContent": {"result": ORDERS}}, "orderId"),
        ("list_orders", text([order["id"] for order in ORDERS]), "order"),
    ],
)
def test_ids_come_from_a_tool_that_lists_them(lister, listing, argument):
    mix = mix_after_preflight(["get_order"], shop(listing), tool("get_order", **{argument: "string"}), tool(lister))
    assert {each[argument] for each in arguments_of(mix, 80)} == {order["id"] for order in ORDERS}


def test_a_size_is_not_taken_from_a_listing_but_a_numeric_id_is():
    server = Scripted(lambda request: text({"orders": ORDERS}))
    described = tool("get_order", total="integer", owner_id="integer")
    sent = arguments_of(mix_after_preflight(["get_order"], server, described, tool("list_orders")), 40)
    assert {each["owner_id"] for each in sent} == set(range(40))
    assert max(each["total"] for each in sent) <= 10


@pytest.mark.parametrize("entry", ["delete_order", {"flow": "f", "steps": ["get_order", "delete_order"]}])
def test_real_ids_never_reach_an_entry_that_writes(entry):
    server = Scripted(lambda request: text({"orders": ORDERS}))
    tools = [tool("delete_order", "idempotentHint", id="string"), tool("get_order", id="string"), tool("list_orders")]
    assert "o-" not in repr(tried(plan_of(entry), server, *tools).entries)
    assert "list_orders" not in [request.name for request in server.requests]


def test_no_id_comes_from_a_tool_that_may_write_nor_is_a_secret_or_an_address_taken():
    server = Scripted(lambda request: text([{"id": "o-1", "api_key": "hunter2", "site": "https://elsewhere"}]))
    described = tool("get_order", id="string", api_key="string", site="string")
    assert "o-1" not in repr(tried(plan_of("get_order"), server, described, tool("list_orders", None)).entries)
    entries = repr(tried(plan_of("get_order"), server, described, tool("list_orders")).entries)
    assert [word for word in ("o-1", "hunter2", "elsewhere") if word in entries] == ["o-1"]


def test_made_up_values_are_used_where_listed_ones_fail():
    server = Scripted(lambda request: REFUSED if "o-" in str(request.params["arguments"]) else text(ORDERS))
    mix = mix_after_preflight(["get_order"], server, tool("get_order", id="string"), tool("list_orders"))
    assert all(each["id"].isdigit() for each in arguments_of(mix, 20))


def test_uris_and_their_variables_come_from_the_listed_resources():
    resources = [{"name": name, "uri": f"docs://{name}"} for name in "abc"] + [
        {"name": "w", "uri": "https://a.invalid"}
    ]
    catalog = Catalog(tools=[tool("open", uri="string")], resources=resources)
    mix = mix_after_preflight(["open"], Scripted(), catalog=catalog)
    assert {each["uri"] for each in arguments_of(mix, 20)} == {"docs://a", "docs://b", "docs://c"}
    mix = mix_after_preflight([{"resource": "docs://{page}"}], Scripted(), catalog=catalog)
    assert {mix.next().params["uri"] for _ in range(20)} == {"docs://a", "docs://b", "docs://c"}


def test_a_prompts_arguments_come_from_completions():
    prompts = [{"name": "p", "arguments": [{"name": "team", "required": True}]}]
    server = Scripted(lambda request: {"completion": {"values": ["red", "blue"]}})
    mix = mix_after_preflight(
        [{"prompt": "p"}], server, catalog=Catalog(capabilities={"completions": {}}, prompts=prompts)
    )
    assert {each["team"] for each in arguments_of(mix, 20)} == {"red", "blue"}


def timed(seconds):
    """`seconds` takes the number of calls so far, and whether this one repeats an earlier one."""

    def answer(request):
        server.now_s += seconds(len(server.requests) - 1, server.arguments.count(server.arguments[-1]) > 1)
        return text("ok")

    server = Scripted(answer)
    return server


def cached():
    return timed(lambda count, is_repeat: 0.001 if is_repeat else 0.04)


def warnings_for(server, args, tmp_path, rows=20, hint="readOnlyHint"):
    (tmp_path / "t.csv").write_text("id\n" + "\n".join(map(str, range(rows))))
    plan = plan_of({"tool": "t", "args": args}, data={"t": str(tmp_path / "t.csv")})
    return tried(plan, server, tool("t", hint)).warnings


@pytest.mark.parametrize("args", [{"id": "{{ t.id }}"}, {"id": "{{ random_int(1, 50) }}"}, {"query": "red shoes"}])
def test_repeats_that_are_faster_get_a_warning_with_the_figures(args, tmp_path):
    (warning,) = warnings_for(cached(), args, tmp_path)
    assert "new arguments took 40.0 ms and repeated ones 1.0 ms" in warning


@pytest.mark.parametrize(
    "seconds",
    [
        lambda count, is_repeat: 0.04,
        lambda count, is_repeat: 0.01 if count else 2.0,
        lambda count, is_repeat: 0.01 + 0.4**count,
        lambda count, is_repeat: 0.2 if count < 3 else 0.01,
    ],
    ids=["steady", "slow first call", "warms quickly", "warms after three calls"],
)
def test_a_server_that_only_warms_up_gets_no_warning(seconds, tmp_path):
    assert warnings_for(timed(seconds), {"id": "{{ t.id }}"}, tmp_path) == []


def test_a_server_whose_latency_varies_widely_gets_no_warning(tmp_path):
    rng = Random(0)
    servers = [timed(lambda count, is_repeat: 0.04 * rng.lognormvariate(0, 1)) for _ in range(100)]
    assert not any(warnings_for(server, {"id": "{{ t.id }}"}, tmp_path) for server in servers)


@pytest.mark.parametrize(
    ("args", "options"),
    [
        ({"query": "{{ uuid }}"}, {}),
        ({"id": "{{ t.id }}"}, {"rows": 100_000}),
        ({"id": "{{ t.id }}"}, {"hint": None}),
        ({"table": "users"}, {}),
    ],
)
def test_no_extra_call_is_made_where_it_could_show_nothing_or_might_write(args, options, tmp_path):
    server = cached()
    assert (warnings_for(server, args, tmp_path, **options), len(server.requests)) == ([], 1)


def test_a_server_with_no_cache_sees_only_the_users_own_arguments(tmp_path):
    server = timed(lambda count, is_repeat: 0.04)
    warnings_for(server, {"query": "red shoes"}, tmp_path)
    assert server.arguments == [{"query": "red shoes"}] * 2
