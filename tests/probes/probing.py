"""Running `loadgen probe` against the faulty server."""

import shlex
import sys

from tests.support.process import url_server
from tests.support.runs import ROOT, loadgen

FAULTY = [sys.executable, str(ROOT / "tests" / "servers" / "faulty.py")]
FAILING = [sys.executable, str(ROOT / "tests" / "servers" / "failing.py")]
TOKENS = {"FIRST": "token-of-first-user", "SECOND": "token-of-second-user", "FOREIGN": "token-of-another-service"}
SIGNED_IN = ("--mcp-header", "Authorization: Bearer ${FIRST}")
OTHER_TOKENS = ("--other-user-env", "SECOND", "--other-audience-env", "FOREIGN")
BRIEF = ("--slow-tool", 'work {"ms": 400}')
LONG = ("--slow-tool", 'work {"ms": 1000}')
STREAMING = ("--stream-tool", 'work {"ms": 400}')
RUNNING = ("--running-tool", "running")
WRITING = ("--write-tool", "write", "--count-tool", "count", "--count-path", "rows")


class Probed:
    def __init__(self, ended):
        self.ended = ended
        probes = ended.summary["probes"]
        self.verdicts = {probe["name"]: probe["verdict"] for probe in probes}
        self.evidence = {probe["name"]: probe["evidence"] for probe in probes}

    def expect(self, verdict, *names):
        found = {name: (self.verdicts[name], self.evidence[name]) for name in names}
        assert all(each == verdict for each, _ in found.values()), found


def probe(folder, *arguments, env=TOKENS):
    """Every run is also held to this: a reason for each verdict, no secret shown, no unnamed write, the right code."""
    probed = Probed(loadgen(folder, "probe", "--mcp-out", folder / "results", *arguments, env=env))
    ended = probed.ended
    everything = ended.out + ended.err + "".join(file.read_text() for file in ended.folder.glob("*.*"))
    assert all(probed.evidence.values())
    assert not [token for token in TOKENS.values() if token in everything]
    assert "\x1b" not in ended.out
    assert not (folder / "erased").exists()
    assert ended.code == ended.summary["exit_code"]
    if ended.summary["status"] == "complete":
        assert (ended.code == 1) == ("fail" in probed.verdicts.values())
        assert ended.code != 3 or "not_tested" in probed.verdicts.values()
    return probed


def over_http(folder, switches, only, *arguments, credentials=SIGNED_IN):
    with url_server([*FAULTY, "0", folder, *switches.split()]) as (_, url):
        return probe(folder, url, *credentials, "--only", only, *arguments)


def faulty_command(where, folder, switches):
    return shlex.join([*FAULTY, str(where), str(folder), *switches.split()])


def over_stdio(folder, switches, only, *arguments):
    return probe(folder, "--mcp-stdio", faulty_command("stdio", folder, switches), "--only", only, *arguments)
