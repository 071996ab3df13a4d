import pytest

from tests.probes.probing import LONG, RUNNING, STREAMING, over_http


def test_each_fault_of_a_stream_is_found(tmp_path):
    switches = "answer-twice replay-gap broadcast buffer cut-idle"
    names = ("replies", "resume", "streams", "buffering", "idle")
    probed = over_http(tmp_path, switches, ",".join(names), *STREAMING, "--idle", "20s")
    probed.expect("fail", *names)
    assert "replayed 3, 4, where an unbroken call sends 1, 2, 3, 4" in probed.evidence["resume"]


@pytest.mark.parametrize(
    ("switch", "verdict", "words"),
    [
        ("replay-again", "fail", "came twice"),
        ("replay-others", "fail", "another stream"),
        ("no-ids", "info", "no ids"),
        ("replay-singly", "pass", "replayed 2, 3, 4 and the answer"),
    ],
)
def test_resuming_must_replay_exactly_what_was_missed(tmp_path, switch, verdict, words):
    probed = over_http(tmp_path, switch, "resume,idle", "--stream-tool", 'work {"ms": 40}', "--idle", "200ms")
    probed.expect(verdict, "resume")
    probed.expect("pass", "idle")
    assert words in probed.evidence["resume"]


def test_the_handshake_era_must_heed_a_notification_and_not_a_disconnect(tmp_path):
    over_http(tmp_path, "deaf hang-up-cancels", "cancel,disconnect", *LONG, *RUNNING).expect(
        "fail", "cancel", "disconnect"
    )


def test_the_stateless_era_must_heed_a_disconnect_and_has_no_sessions(tmp_path):
    probed = over_http(tmp_path, "stateless", "cancel,disconnect,resume,affinity,session-owner", *LONG, *RUNNING)
    probed.expect("fail", "disconnect")
    probed.expect("not_applicable", "cancel", "resume", "affinity", "session-owner")


def test_silence_after_a_cancellation_is_no_proof_that_work_stopped(tmp_path):
    probed = over_http(tmp_path, "", "cancel,disconnect", *LONG)
    probed.expect("info", "cancel")
    probed.expect("not_tested", "disconnect")
