"""A short steady run, for tests of what is called rather than of how fast."""

from tests.support.runs import run_plan


def steady(cwd, target, workload, *, load=None, **sections):
    load = {"concurrency": 2, "duration": "1s", "warmup": "0s"} | (load or {})
    return run_plan(cwd, {"target": target, "workload": workload, "load": load, **sections})


def all_ok(ended):
    """The summary of a run in which calls were made and none went wrong."""
    summary = ended.summary
    assert not summary["totals"]["errors"], summary["error_samples"]
    assert summary["totals"]["ok"] > 0
    assert ended.code == 0, ended.text
    return summary


def series(summary):
    """The first step's figures, by name."""
    return {each["name"] or each["method"]: each for each in summary["steps"][0]["series"]}


def in_turn(calls):
    """A workload in which every one of these calls is made, however few iterations there is time for."""
    return [{"flow": "all", "steps": calls}]
