from loadgen.transport.http.idle import IdleTimeouts


def test_a_common_timeout_is_feared_only_until_a_connection_outlives_it():
    timeouts = IdleTimeouts()
    assert [timeouts.may_be_closing(idle_s) for idle_s in (1, 2, 3, 4.9)] == [False, True, False, True]
    timeouts.saw_open(4)
    assert [timeouts.may_be_closing(idle_s) for idle_s in (2, 4.9)] == [False, True]


def test_a_timeout_that_was_seen_is_always_feared():
    timeouts = IdleTimeouts()
    timeouts.saw_close(12)
    timeouts.saw_open(30)
    assert [timeouts.may_be_closing(idle_s) for idle_s in (11, 11.9)] == [False, True]
