from collections import Counter
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.errors import CannotStart
from loadgen.workload.data.convert import converter, shape
from loadgen.workload.data.table import DataTable, OutOfData
from loadgen.workload.tables import MAX_FILE_BYTES, read_tables, reserve_for_preflight
from tests.workload.scripted import Scripted, arguments_of, plan_of, tool, tried, workload_of

ARGS = {"id": "{{ t.user_id }}", "n": "{{ t.price }}"}
TOOL = tool("t", id="string", n="number")


@pytest.fixture
def planned(tmp_path):
    def plan(content, name="t.csv", order="sequential", args=ARGS, **sections):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        data = {"t": {"file": str(tmp_path / name), "order": order}}
        return plan_of({"tool": "t", "args": args}, data=data, **sections)

    return plan


def numbered(rows):
    return "user_id,price\n" + "".join(f"{row},1\n" for row in range(rows))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "user_id,price\n00123,1.5\nb,2\n"),
        ("t.csv", "\ufeffUser ID;Price\r\n00123;1,5\r\n;\r\n\r\nb;2"),
        ("t.csv", "sep=|\nuser_id|price\n00123|1.5\nb|2\n"),
        ("t.csv", "user_id\tprice\t\r00123\t1.5\t\rb\t2\t\r"),
        ("t.csv", 'Prices, by user,\n,,\n# user_id and price\nuser_id,note,price\n00123,"a\n# b",1.5\n# "c\nb,,2\n'),
        ("t.csv", 'user_id, price\n00123, "1,5"\nb, 2\n'),
        ("t.csv", "user_id , price\n00123   , 1.5\nb       , 2\n"),
        ("t.json", '\ufeff[{"User ID": "00123", "price": 1.5}, {"user_id": "b", "price": "2"}]'),
        ("t.json", '{"count": 2, "rows": [{"user_id": "00123", "price": 1.5}, {"user_id": "b", "price": 2}]}'),
        ("t.json", '{"user_id": "00123", "price": 1.5}\n{"user_id": "b", "price": 2}\n'),
        ("t.jsonl", '[\n  // users\n{"user_id": "00123", "price": 1.5},\n{"user_id": "b", "price": 2}]'),
        ("t.csv", "```csv\nuser_id,price\n00123,1.5\nb,2\n```\n"),
        ("t.json", '```json\n[{"user_id": "00123", "price": 1.5}, {"user_id": "b", "price": 2}]\n```'),
        ("t.JSONL", '# users\n{"user_id": "00123", "price": 1.5}\r\n\r\n{"user_id": "b", "price": 2}'),
    ],
)
def test_a_file_gives_the_same_calls_however_it_was_saved(planned, name, content):
    first, second = {"id": "00123", "n": 1.5}, {"id": "b", "n": 2}
    assert arguments_of(workload_of(planned(content, name), TOOL), 3) == [first, second, first]


def test_a_single_column_keeps_its_commas_and_quoted_lines(planned):
    plan = planned('Some queries\ntext\nred, green; blue\n"a\n""b"""\n#tag\n', args={"q": "{{ t.text }}"})
    assert [each["q"] for each in arguments_of(workload_of(plan), 3)] == ["red, green; blue", 'a\n"b"', "#tag"]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("t.csv", "", "empty"),
        ("t.csv", "user_id,price\n", "no rows"),
        ("t.csv", "user_id,price\na,1\nb,1,5\n", "line 3 has 3 cells"),
        ("t.csv", 'user_id,price\n"a,1\nb,2\n', "quote"),
        ("t.csv", "user_id,price,Price\na,1,2\n", "more than one column"),
        ("t.csv", "user_id,prise\na,1\n", 'Did you mean "prise"'),
        ("t.csv", "user_id,price\né,1\n".encode("cp1252"), "not UTF-8"),
        ("t.csv", numbered(999) + "a,free\n", "row 1001, column price: 'free' is not of type number"),
        ("t.csv", 'user_id,price\na,"1,234"\n', "1234 or 1.234"),
        ("t.jsonl", '{"user_id": 1, "price": 1}\n{"user', "line 2"),
        ("t.json", "[" * 100_000, "t.json"),
        ("t.json", '[\n// prices\n{"price": NaN}]', "line 3"),
        ("t.json", "", "empty"),
        ("t.xlsx", b"PK", "save the sheet as CSV"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_before_any_call_with_its_cause(planned, name, content, said):
    server = Scripted()
    with pytest.raises(CannotStart, match=said):
        tried(planned(content, name), server, TOOL)
    assert not server.requests


def test_a_file_over_the_limit_is_refused_unread(planned, tmp_path):
    plan = planned("")
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(CannotStart, match="limit of 512 MiB"):
        read_tables(plan)


def test_a_columns_other_numbers_settle_its_decimal_mark(planned):
    plan = planned("user_id;price\na;1,234\nb;1.234\nc;0,5\nd;1.000,25\n")
    assert [each["n"] for each in arguments_of(workload_of(plan, TOOL), 4)] == [1.234, 1234, 0.5, 1000.25]


def test_an_integer_may_have_a_thousands_mark_where_that_has_one_reading():
    assert [converter({"integer"})(cell) for cell in ("1,200", "1 000", "1.000.000")] == [1200, 1000, 1_000_000]
    with pytest.raises(ValueError, match="could be 1000 or 1;"):
        converter({"integer"})("1.000")


def test_cells_take_the_types_of_the_schema(planned):
    plan = planned('a,b,c,d,e\nTRUE,,"[1]",,2.0\n', args={key: f"{{{{ t.{key} }}}}" for key in "abcde"})
    described = tool("t", a="boolean", b={"type": ["integer", "null"]}, c="array", d="integer", e="integer")
    described["inputSchema"]["required"].remove("d")
    (sent,) = arguments_of(workload_of(plan, described), 1)
    assert msgspec.json.encode(sent) == b'{"a":true,"b":null,"c":[1],"e":2}'


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.text("012,.-e []", max_size=6), min_size=20), st.sampled_from(["1", "0.5", "0,5"]))
def test_one_cell_of_each_shape_stands_for_the_rest(cells, other_cell):
    for kind in ("integer", "number", "boolean", "array"):
        verdicts = {}
        for cell in cells:
            converts = False
            with suppress(ValueError):
                converts = converter({kind}, shapes=[shape(other_cell)])(cell) is not None
            assert verdicts.setdefault(shape(cell), converts) == converts, cell


@pytest.mark.parametrize(("rows", "workers"), [(2, 4), (10, 1), (50, 3), (10_050, 2)])
def test_once_rows_are_used_exactly_once_by_preflight_and_the_fleet(planned, rows, workers):
    plan, server = planned(numbered(rows), order="once"), Scripted()
    tried(plan, server, TOOL)
    _, tables = reserve_for_preflight(plan, read_tables(plan))
    tables = msgspec.msgpack.decode(msgspec.msgpack.encode(tables), type=dict[str, DataTable])
    sent = server.arguments
    for worker in range(workers):
        workload = workload_of(plan, TOOL, tables=tables, worker=worker, workers=workers)
        sent += arguments_of(workload, len(tables["t"].for_worker(worker, workers)))
        with pytest.raises(OutOfData, match="'t'"):
            workload.next()
    assert sorted(int(each["id"]) for each in sent) == list(range(rows))


@pytest.mark.parametrize(("rows", "workers"), [(1, 3), (3, 2), (4, 6)])
def test_workers_interleave_to_the_files_order(planned, rows, workers):
    plan = planned(numbered(rows))
    fleet = [workload_of(plan, worker=worker, workers=workers) for worker in range(workers)]
    sent = [int(arguments_of(workload, 1)[0]["id"]) for _ in range(7) for workload in fleet]
    assert sent == [iteration % rows for iteration in range(7 * workers)]


def test_random_rows_are_evenly_spread(planned):
    counts = Counter(each["id"] for each in arguments_of(workload_of(planned(numbered(4), order="random")), 2000))
    assert all(400 < counts[str(row)] < 600 for row in range(4))


def test_headers_share_the_iterations_row_and_carry_no_control_character(planned):
    headers = {"X-User": "u {{ t.user_id }}", "X-Fixed": "1"}
    workload = workload_of(planned('user_id,price\na,1\n"b\r\nX-Admin: 1",2\n', order="once", headers=headers))
    assert workload.session_headers() == {"X-User": "u a"}
    first, second = workload.next(), workload.next()
    assert (first.headers, first.params["arguments"]["id"]) == ({"X-User": "u a"}, "a")
    assert second.headers == {"X-User": "u b%0D%0AX-Admin: 1"}


def test_a_flow_draws_one_row_for_all_its_steps(planned):
    step, server = {"tool": "t", "args": ARGS}, Scripted()
    data = {"t": planned(numbered(3)).data["t"].file}
    workload = workload_of(plan_of({"flow": "f", "steps": [step, step]}, data=data))
    for flow in [workload.next(), workload.next()]:
        flow.run(server)
    assert [each["id"] for each in server.arguments] == ["0", "0", "1", "1"]
