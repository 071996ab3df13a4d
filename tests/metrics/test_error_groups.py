"""Failures are grouped by what they say, with exact counts, in bounded memory."""

import random
import string
import uuid
from collections import Counter

import pytest

from loadgen.metrics.error_groups import MAX_GROUPS, OTHER_MESSAGES, ErrorGroups, pattern_of


def note(groups, name, message, redact=str):
    if key := groups.count(name, "tool_error", message):
        groups.start_group(key, redact(message))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("order 17 not found", "order 90210 not found"),
        ("took 1.5s.", "took 20s."),
        (f"trace {uuid.UUID(int=0xABCDEF << 104)} failed", f"trace {uuid.UUID(int=7)} failed"),
        ("no user ann@example.com", "no user bo.li@example.org"),
        ("Unknown city: 'Paris'", "Unknown city: 'Rome'"),
        ("at 2027-01-05T10:00:00Z", "at 2026-12-31T23:59:59Z"),
        ("bad key ***", "bad key req_9fA"),
    ],
)
def test_messages_that_differ_only_in_their_values_share_a_pattern(one, other):
    assert pattern_of(one) == pattern_of(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [("order db is down", "order not found"), ('{"error": "overloaded"}', '{"error": "forbidden"}')],
)
def test_messages_that_say_different_things_do_not(one, other):
    assert pattern_of(one) != pattern_of(other)


def test_a_late_common_error_is_kept_beside_early_rare_ones():
    groups = ErrorGroups()
    for number in range(10):
        note(groups, "search", f"no hit {number}")
    for number in range(167):
        note(groups, "order", f"order db is down (try {number})")
    assert [(each.name, each.detail, each.count) for each in groups.take()] == [
        ("search", "no hit 0", 10),
        ("order", "order db is down (try 0)", 167),
    ]
    assert groups.take() == []


def test_counts_add_up_and_groups_are_bounded_when_no_two_messages_are_alike():
    rng, groups, made, counted = random.Random(1), ErrorGroups(), Counter(), Counter()
    for _ in range(5):
        for _ in range(1000):
            made[name := f"tool{rng.randrange(20)}"] += 1
            note(groups, name, "".join(rng.choices(string.ascii_letters, k=12)))
        samples = groups.take()
        assert len(samples) <= MAX_GROUPS + len(made)
        assert OTHER_MESSAGES in {each.pattern for each in samples}
        for each in samples:
            counted[each.name] += each.count
    assert counted == made


def test_the_pattern_that_leaves_is_made_from_the_redacted_message():
    groups = ErrorGroups()
    note(groups, "login", "wrong password swordfish", lambda text: text.replace("swordfish", "***"))
    assert "swordfish" not in repr(groups.take())
