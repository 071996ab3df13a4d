"""All unfinished replies on a worker share one budget of bytes."""

import random

from loadgen.transport.budget import LARGEST_MESSAGES, LEAST_BYTES, Allocation, Budget
from tests.client.cases import CLIENTS, case, kinds, run_cases
from tests.client.test_odd_servers import FRAMING
from tests.servers.scripted import CHUNKED, JSON, SSE, scripted
from tests.transport.plans import check, outcomes, run_tools
from tests.transport.test_replies import chunked, endless

MIB = 1 << 20


def allocations(count, budget, max_message=MIB):
    given_up = {}
    made = [Allocation(max_message, lambda why, n=n: given_up.update({n: why.kind}), budget) for n in range(count)]
    return made, given_up


def test_the_largest_is_given_up_and_is_the_servers_fault_if_none_like_it_has_ended():
    (small, large, third), given_up = allocations(3, Budget(10 * MIB))
    small.resize(MIB)
    large.resize(8 * MIB)
    third.resize(MIB)
    assert not given_up
    small.resize(MIB + 1)
    assert given_up == {1: "too_large"}


def test_too_many_replies_of_a_size_that_does_end_are_our_limit():
    made, given_up = allocations(3, Budget(10 * MIB))
    made[0].resize(4 * MIB)
    made[0].resize(0)
    for allocation in made:
        allocation.resize(4 * MIB)
    assert list(given_up.values()) == ["generator_limit"]


def test_the_budget_grows_with_the_largest_message_allowed():
    made, given_up = allocations(LARGEST_MESSAGES, Budget(MIB), max_message=100 * MIB)
    for allocation in made:
        allocation.resize(100 * MIB)
    assert not given_up


def test_the_shares_always_add_up_and_stay_within_the_budget():
    chance, budget = random.Random(0), Budget(1000)
    made, given_up = allocations(20, budget, max_message=1)
    for _ in range(5000):
        allocation = chance.choice(made)
        allocation.resize(chance.randrange(300)) if chance.random() < 0.7 else allocation.release()
        assert budget.used == sum(each.size for each in made) <= 1000
    assert len(given_up) == len(made)


def test_many_endless_replies_at_once_take_no_more_memory_than_the_budget(tmp_path):
    """The forty would take 2.5 GiB. The bound is loose, since the allocator keeps some of what was freed."""
    scripts = {
        "line": endless(lambda ask: ask.head(200, SSE | CHUNKED), chunked(b"x" * MIB)),
        "document": endless(lambda ask: ask.head(200, JSON | CHUNKED), chunked(b" " * MIB)),
    }
    with scripted(scripts) as server:
        load = {"concurrency": 40, "duration": "300ms", "deadline": "60s"}
        summary = run_tools(tmp_path, server, **load).summary
    assert outcomes(summary) == {name: {"too_large"} for name in scripts}
    assert summary["workers"][0]["peak_rss_bytes"] < 4 * LEAST_BYTES


def test_every_transport_and_client_keeps_to_the_budget():
    """Eight sessions each get 3 MiB of a message and no more, and 16 MiB may be held: so three at least must fail."""
    start = b"x" * (3 * MIB)

    def unfinished(headers):
        return lambda ask: (ask.write(ask.head(200, headers | CHUNKED) + chunked(start)), ask.await_hang_up())

    def on_call(script):
        return lambda ask: ask.seen.tool and [script(ask)]

    def on_legacy_stream(ask):
        ask.server.sessions[ask.path.partition("=")[2]].put(bytearray(start))
        ask.reply(status=202)

    with (
        scripted(gate=on_call(unfinished(JSON))) as document,
        scripted(gate=on_call(unfinished(SSE))) as events,
        scripted(gate=on_call(on_legacy_stream), mode="legacy") as legacy,
    ):
        targets = [{"command": [*FRAMING, "lines"]}, *({"url": each.url} for each in (document, events, legacy))]
        cases = {
            (number, client): case(
                target | {"client": client, "max_message": "4MiB"}, "unfinished", sessions=8, first=3
            )
            for number, target in enumerate(targets)
            for client in CLIENTS
        }
        for key, found in run_cases(cases, None, "--small-budget").items():
            assert kinds(found) == ["too_large"] * 3, (key, found)
            assert all("all of the 16 MiB" in call["detail"] for call in found["calls"]), key


def test_all_pages_of_a_list_may_be_as_large_as_one_message(tmp_path):
    def gate(ask):
        if ask.seen.method == "tools/list":
            page = {"tools": [{"name": "a", "description": "x" * 400_000}], "nextCursor": str(ask.seen.at_s)}
            return ask.reply(ask.envelope(result=page))
        return False

    with scripted(gate=gate) as server:
        ended = check(tmp_path, {"url": server.url, "max_message": "1MiB"})
    assert (ended.code, "too_large: tools/list has more than" in ended.text) == (2, True), ended.text
    assert len(server.asked("tools/list")) == 3
