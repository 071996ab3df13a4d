import pytest
from msgspec.structs import replace

from loadgen.report.diagnosis import diagnose


@pytest.mark.parametrize(
    ("held", "failed", "environment", "target", "cause"),
    [
        (0.2, 0.2, {}, {}, "waiting"),
        (None, None, {}, {}, "unsampled"),
        (0.95, 1.0, {}, {}, "core"),
        (0.95, 0.2, {}, {}, "core"),
        (1.8, 1.85, {}, {}, "machine"),
        (1.8, 1.85, {"network": "remote"}, {}, "unclear"),
        (0.7, 0.7, {}, {}, "unclear"),
        (0.2, 0.2, {"machine_cpu_cores": 1.95}, {}, "unclear"),
        (0.2, 0.2, {"machine_cpu_cores": 1.95, "network": "remote"}, {}, "waiting"),
        (3.8, 3.9, {"cores": 16}, {"children": 4}, "core"),
        (1.0, 1.0, {"cores": 16}, {"children": 4}, "waiting"),
        (1.0, 1.0, {"cores": 16}, {"children_per_worker": "per-session"}, "unclear"),
    ],
)
def test_cpu_is_blamed_only_as_far_as_the_figures_go(knee, held, failed, environment, target, cause):
    knee.steps[knee.knee.step].server_cpu_cores = held
    knee.steps[knee.knee.failed_step].server_cpu_cores = failed
    knee.environment = replace(knee.environment, **environment)
    knee.target = replace(knee.target, **target)
    assert diagnose(knee).cause == cause


@pytest.mark.parametrize(("outcome", "cause"), [("generator_limited", "generator"), ("rate_limited", "limiter")])
def test_an_idle_server_is_not_said_to_wait_when_something_else_was_the_limit(knee, outcome, cause):
    knee.knee = replace(knee.knee, outcome=outcome)
    assert diagnose(knee).cause == cause


def test_a_search_that_did_not_repeat_has_no_diagnosis(knee):
    knee.knee = replace(knee.knee, outcome="unstable")
    assert diagnose(knee) is None
