"""Which era and revision a server is taken to speak, for each way that it can answer the probe."""

import pytest

from tests.client.cases import run_cases

NEW, OLD = "2026-07-28", "2025-11-25"
ALL_TOOLS = 9

# Transport, the server's habits, target.protocol: the revision that results.
AGREED = {
    "http era=new auto": NEW,
    "http era=both auto": NEW,
    "http era=old,probe=lists-old auto": "2025-03-26",
    "http era=new,probe=once auto": NEW,
    "http era=old,probe=only-old auto": "2025-06-18",
    "http era=both,probe=mismatch auto": NEW,
    "http era=both,probe=capability auto": NEW,
    "http era=old,probe=unknown auto": OLD,
    **{f"http era=old,probe={status} auto": OLD for status in (400, 401, 403, 404, 429, 500, 501, 503)},
    "http era=both,probe=hiccup auto": NEW,
    "http era=old,probe=silent auto": OLD,
    "http era=old,revision=2024-11-05 auto": "2024-11-05",
    "stdio era=new auto": NEW,
    "stdio era=old,probe=unknown auto": OLD,
    "stdio era=old,probe=params auto": OLD,
    "stdio era=old,probe=silent auto": OLD,
    "stdio era=old,probe=die auto": OLD,
    "stdio era=new,slow=3.5 auto": NEW,
    "stdio era=both,slow=3.5 auto": NEW,
    "stdio era=old,slow=3.5 auto": OLD,
    **{f"http era=both {pin}": pin for pin in ("2024-11-05", "2025-03-26", "2025-06-18", OLD, NEW)},
    f"http era=new,probe=unknown {NEW}": NEW,
    "http era=new,pages auto": NEW,
    "http era=old,pages auto": OLD,
}
REFUSED = {
    "http probe=only-future auto": "none of our revisions, and lists ['2099-01-01']",
    "http probe=refuses-own auto": "none of our revisions",
    "http era=old,revision=2099-01-01 auto": "unknown revision '2099-01-01'",
    f"http era=old,revision=2025-03-26 {OLD}": f"target.protocol is {OLD}, but the server offers 2025-03-26",
    f"http era=old,probe=lists-old {NEW}": "but the server offers 2025-03-26",
    f"http era=old {NEW}": "the server does not speak it",
    f"stdio era=old {NEW}": "the server does not speak it",
    f"http era=new {OLD}": "-32022",
    "http era=new,pages=loop auto": "tools/list repeats the cursor",
    "http era=old,pages=loop auto": "tools/list repeats the cursor",
}


@pytest.fixture(scope="module")
def detected(features):
    servers, cases = {}, {}
    for case in AGREED | REFUSED:
        transport, habits, protocol = case.split()
        servers[case] = features(habits, transport)
        cases[case] = {"target": servers[case].target | {"protocol": protocol}, "sessions": 0}
    return {case: found | {"server": servers[case]} for case, found in run_cases(cases).items()}


def test_each_answer_to_the_probe_leads_to_its_revision_or_to_a_clear_refusal(detected):
    assert {case: detected[case].get("revision") or detected[case]["error"] for case in AGREED} == AGREED
    assert {(detected[case]["tools"], detected[case]["counts"].get("stray_replies", 0)) for case in AGREED} == {
        (ALL_TOOLS, 0)
    }

    for case, reason in REFUSED.items():
        assert reason in detected[case].get("error", ""), case

    for case, found in detected.items():
        methods = [message.get("method") for message in found["server"].received()]
        if "probe=" in case and case.endswith("auto") and (case in REFUSED or AGREED[case] == NEW):
            assert "initialize" not in methods, f"{case} is no reason to downgrade"
        if case.split()[-1] not in ("auto", NEW):
            assert methods[0] == "initialize", f"{case} is pinned, and needs no probe"
        assert "GET" not in methods, f"{case} is no reason to try legacy SSE"
