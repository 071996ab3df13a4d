from math import ceil

from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.probes.checks.concurrency import least_overlap
from tests.probes.probing import WRITING, over_http


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 8), st.floats(0.1, 5), st.lists(st.floats(0, 20), min_size=8, max_size=8))
def test_delay_never_makes_overlap_look_wider_and_without_delay_it_is_exact(width, work_s, delays_s):
    times_s = [ceil(nth / width) * work_s for nth in range(1, 9)]
    assert least_overlap(times_s, work_s) == width
    assert least_overlap([time_s + delay_s for time_s, delay_s in zip(times_s, delays_s, strict=True)], work_s) <= width


def test_a_server_that_takes_one_call_at_a_time_and_forgets_keys_is_found_out(tmp_path):
    only = "overlap,overlap-across,idempotency"
    probed = over_http(
        tmp_path, "serial forget-keys", only, "--mcp-tool", "work", "--mcp-args", '{"ms": 200}', *WRITING
    )
    probed.expect("info", "overlap", "overlap-across")
    assert all(probed.evidence[name].startswith("No overlap among 8") for name in ("overlap", "overlap-across"))
    probed.expect("fail", "idempotency")
    assert "the count went 0, 1, 2" in probed.evidence["idempotency"]


def test_calls_that_break_when_together_fail(tmp_path):
    tools = ("--slow-tool", 'work {"ms": 300}', "--state-tool", 'locked {"ms": 300}')
    over_http(tmp_path, "crowded", "concurrency", *tools).expect("fail", "overlap", "overlap-across", "shared-state")
