import pytest

from loadgen.coordinator.exit_code import process_exit_code

NOTHING = {"asked": None, "other_failures": [], "code_on_error": 1, "crashed": False}


@pytest.mark.parametrize(
    ("ours", "added", "expected", "reason"),
    [
        (0, {"asked": 7}, 7, "set process_exit_code to 7"),
        (1, {"asked": 0}, 1, "was ignored"),
        (3, {"asked": 0}, 3, "was ignored"),
        (0, {"other_failures": ["GET /a"]}, 1, "besides MCP calls: GET /a"),
        (0, {"crashed": True}, 3, "raised an exception"),
    ],
)
def test_a_locustfile_can_fail_a_run_but_not_pass_one(ours, added, expected, reason):
    code, said = process_exit_code(ours, **NOTHING | added)
    assert code == expected
    assert reason in said


@pytest.mark.parametrize(
    ("ours", "added"),
    [
        (0, {}),
        (1, {"asked": 1}),
        (0, {"other_failures": ["GET /a"], "code_on_error": 0}),
        (0, {"other_failures": ["GET /a"], "asked": 0}),
        (3, {"other_failures": ["GET /a"], "code_on_error": 0, "crashed": True}),
    ],
)
def test_otherwise_the_verdicts_code_stands(ours, added):
    assert process_exit_code(ours, **NOTHING | added) == (ours, None)
