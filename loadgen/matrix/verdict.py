"""A matrix's verdict, and its checklist for choosing a transport."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from loadgen.matrix.cases import NO_DIFFERENCE, bound, direction
from loadgen.metrics import fmt
from loadgen.summary.model import Consideration, Contrast, MatrixSummary
from loadgen.text import some

FAILED = "failed"
"""The name of the timing that says why a setup's cold trials failed."""
_MOST_SENTENCES = 4

# Each question, what holds whatever was measured, and the probes that are relevant to it.
_QUESTIONS = (
    (
        "Is the server local, or shared?",
        "A stdio server is one user's child process, with that user's rights, and each host pays for its start. "
        "An HTTP server can be shared, and is then open to whoever can reach it.",
        ("bind", "origin", "host", "stdout", "shutdown"),
    ),
    (
        "Who may call it?",
        "stdio has no authorization of its own: its secrets come from its environment. HTTP needs a token checked on "
        "every request, and TLS beyond loopback.",
        ("auth", "audience", "tls", "variables"),
    ),
    (
        "Can its sessions be routed?",
        "A stateful HTTP server needs each session to reach the same replica, or a shared store. A stateless one does "
        "not, and a stdio session is its process.",
        ("affinity", "session-owner", "resume"),
    ),
    (
        "Are its writes safe to repeat?",
        "On any transport a reply can be lost after the work is done, so a write is safe to retry only with an "
        "idempotency key.",
        ("idempotency", "kill", "cancel"),
    ),
)


PROBES = frozenset(name for _, _, names in _QUESTIONS for name in names)


def conclusion(summary: MatrixSummary) -> str:
    environment = summary.environment
    tools = list(dict.fromkeys(case.tool for case in summary.cases))
    scope = f"On {environment.cores} cores of {environment.cpu}, for {some(tools, 4)}"
    if sizes := [case.payload_bytes for case in summary.cases if case.payload_bytes is not None]:
        scope += f" with replies of {_span(sizes, fmt.size)}"
    scope += f", at concurrency {_span([case.concurrency for case in summary.cases], fmt.number)}"
    by_pair = defaultdict(list)
    for contrast in summary.contrasts:
        by_pair[contrast.setup, contrast.against].append(contrast)
    sentences = [_sentence(*pair, contrasts) for pair, contrasts in by_pair.items()]
    if len(sentences) > _MOST_SENTENCES:
        sentences[_MOST_SENTENCES:] = [f"{len(sentences) - _MOST_SENTENCES} more setups are in the tables"]
    found = "; ".join(sentences) or "one setup was measured, so there is nothing to compare"
    limit = "This holds for this environment and workload, not for the transports in general."
    return f"{scope}: {found}. {_revisions(summary)}{limit}"


def _revisions(summary: MatrixSummary) -> str:
    setups = defaultdict(list)
    for setup in summary.setups:
        setups[setup.settings["protocol"]].append(setup.name)
    spoken = "; ".join(f"{revision} for {some(names, 3)}" for revision, names in setups.items())
    return f"The protocol revisions differ, and their cost is in these figures: {spoken}. " if len(setups) > 1 else ""


def capacities(summary: MatrixSummary) -> str:
    """Each searched setup's safe load. One that has none gives its search's whole verdict, which says why."""
    sentences = []
    for setup in summary.setups:
        if setup.knee and setup.capacity and (safe := setup.capacity.safe):
            promise = f"p99 under {fmt.duration(safe.p99_ms / 1000)}, errors under {fmt.percent(safe.errors_share)}"
            sentences.append(f"{setup.name}: safe load {fmt.load(safe.load, setup.knee.over)} ({promise}).")
        elif setup.verdict:
            sentences.append(f"{setup.name}: {setup.verdict}")
    return some(sentences, _MOST_SENTENCES, " ")


def failures_beside_cases(summary: MatrixSummary) -> list[str]:
    """A sentence for each setup whose cold trials failed, and one for the probes that did."""
    sentences = [
        f"{setup.name} failed in {timing.phase}. {timing.note.rstrip('.')}."
        for setup in summary.setups
        for timing in setup.timings
        if timing.name == FAILED
    ]
    if probes := [f"{probe.name} on {probe.setup}" for probe in summary.probes if probe.verdict == "fail"]:
        sentences.append(f"Probes failed: {some(probes, 6)}.")
    return sentences


def _sentence(setup: str, against: str, contrasts: Sequence[Contrast]) -> str:
    parts = []
    for wanted, word in ((1, "higher"), (-1, "lower")):
        if gaps := [
            abs(each.p50_difference_ms or 0) for each in contrasts if direction(each.p50_interval_ms) == wanted
        ]:
            parts.append(f"was {word}{_among(len(gaps), contrasts)} by {_span(gaps, fmt.number)} ms")
    intervals = [each.p50_interval_ms for each in contrasts if each.p50_interval_ms]
    if bounds := [bound(interval) for interval in intervals if not direction(interval)]:
        parts.append(f"showed {NO_DIFFERENCE}{_among(len(bounds), contrasts)} (within {fmt.number(max(bounds))} ms)")
    if unknown := [each.finding for each in contrasts if not each.p50_interval_ms]:
        parts.append(f"could not be compared{_among(len(unknown), contrasts)} ({unknown[0]})")
    return f"against {against}, the median latency of {setup} {' and '.join(parts)}"


def _among(count: int, contrasts: Sequence[Contrast]) -> str:
    return f" in {count} of {len(contrasts)} cases" if len(contrasts) > 1 else ""


def _span(values: Sequence[float], shown: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys((shown(min(values)), shown(max(values)))))


def checklist(summary: MatrixSummary) -> list[Consideration]:
    considerations = []
    for question, in_general, names in _QUESTIONS:
        by_setup = defaultdict(list)
        for probe in summary.probes:
            if probe.name in names and probe.verdict != "not_applicable":
                by_setup[probe.setup].append(f"{probe.name} {probe.verdict.replace('_', ' ')}")
        found = " ".join(f"Probed on {setup}: {', '.join(verdicts)}." for setup, verdicts in by_setup.items())
        considerations.append(Consideration(question=question, answer=f"{in_general} {found or 'Not probed.'}"))
    return considerations
