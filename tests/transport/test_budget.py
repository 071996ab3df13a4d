"""All unfinished replies on a worker share one budget of bytes."""

import random

import pytest

from loadgen.transport.budget import LARGEST_MESSAGES, LEAST_BYTES, Budget, Share
from tests.client.cases import CLIENTS
from tests.servers.scripted import CHUNKED, JSON, SSE, scripted
from tests.support.runs import run_plan
from tests.transport.plans import check, outcomes, plan_for, run_tools, stdio_target
from tests.transport.test_replies import chunked, endless

MIB = 1 << 20


def shares(count, budget, max_message=MIB):
    given_up = {}
    made = [Share(max_message, lambda why, n=n: given_up.update({n: why.kind}), budget) for n in range(count)]
    return made, given_up


def test_the_largest_is_given_up_and_is_the_servers_fault_if_none_like_it_has_ended():
    (small, large, third), given_up = shares(3, Budget(10 * MIB))
    small.resize(MIB)
    large.resize(8 * MIB)
    third.resize(MIB)
    assert not given_up
    small.resize(MIB + 1)
    assert given_up == {1: "too_large"}


def test_too_many_replies_of_a_size_that_does_end_are_our_limit():
    made, given_up = shares(3, Budget(10 * MIB))
    made[0].resize(4 * MIB)
    made[0].resize(0)
    for share in made:
        share.resize(4 * MIB)
    assert list(given_up.values()) == ["generator_limit"]


def test_the_budget_grows_with_the_largest_message_allowed():
    made, given_up = shares(LARGEST_MESSAGES, Budget(MIB), max_message=100 * MIB)
    for share in made:
        share.resize(100 * MIB)
    assert not given_up


def test_the_shares_always_add_up_and_stay_within_the_budget():
    chance, budget = random.Random(0), Budget(1000)
    made, given_up = shares(20, budget, max_message=1)
    for _ in range(5000):
        share = chance.choice(made)
        share.resize(chance.randrange(300)) if chance.random() < 0.7 else share.release()
        assert budget.used == sum(each.size for each in made) <= 1000
    assert len(given_up) == len(made)


@pytest.mark.parametrize("client", CLIENTS)
def test_many_endless_replies_at_once_take_no_more_memory_than_the_budget(client, tmp_path):
    """Each may grow to 64 MiB, so the twenty would take over a gigabyte. They start together, to grow together."""
    scripts = {
        "line": endless(lambda ask: ask.head(200, SSE | CHUNKED), chunked(b"x" * MIB)),
        "document": endless(lambda ask: ask.head(200, JSON | CHUNKED), chunked(b" " * MIB)),
    }
    with scripted(scripts) as server:
        load = {"concurrency": 20, "duration": "300ms", "deadline": "60s"}
        summary = run_tools(tmp_path, server, target={"client": client}, **load).summary
    assert outcomes(summary) == {name: {"too_large"} for name in scripts}
    assert summary["workers"][0]["peak_rss_bytes"] < 2 * LEAST_BYTES + 150 * MIB


def test_stdio_servers_share_the_budget(tmp_path):
    plan = plan_for(stdio_target(tmp_path, pool=8), ["endless"], concurrency=8, duration="300ms", deadline="60s")
    summary = run_plan(tmp_path, plan).summary
    assert outcomes(summary) == {"endless": {"too_large"}}
    assert summary["workers"][0]["peak_rss_bytes"] < LEAST_BYTES + 200 * MIB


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
