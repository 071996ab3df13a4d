"""The knee of a closed loop with no latency objective: the smallest load that reaches 95% of the peak goodput.

A closed loop builds no backlog, and its latency only trebles at three times a server's slots. What it does show is that
goodput stops rising. Until it has, the bracket search leads, since errors or the generator may give way first.
"""

from loadgen.load.bracket import Finding, Probe, Scale
from loadgen.load.trials import NARROW, PEAK, REPEAT, SCOUT, Trial, Trials

PEAK_SHARE = 0.95
BEYOND = 1.5
"""The plateau must be seen this far past its start, or a fifth past it where the load can go no higher."""


def smallest_sufficient(trials: Trials, scale: Scale) -> Probe | Finding | None:
    """None while no plateau is in sight."""
    standing = trials.standing()
    failure = next((trial for trial in standing if not trial.passed), None)
    clean = [trial for trial in standing if failure is None or trial.load < failure.load]
    if len(clean) < 2 or (failure and failure.generators_fault):
        return None
    top = clean[-1]
    beyond = 1.2 if failure or top.load >= scale.most else BEYOND
    best = max(clean, key=lambda trial: trial.goodput)
    # Scouts are too short to be believed within 5%, so a rough plateau is enough to start measuring it.
    if not any(trial.goodput >= 0.87 * best.goodput and trial.load * beyond <= top.load for trial in clean):
        return None

    measured = [trial for trial in trials.all if trial.passed and trial.purpose != SCOUT and trial.load <= top.load]
    peak = max(measured, key=lambda trial: trial.goodput, default=None)
    if peak is None or (best.purpose == SCOUT and PEAK_SHARE * best.goodput > peak.goodput):
        return Probe(best.load, PEAK)
    if top.purpose == SCOUT and top.goodput > 0.87 * peak.goodput and len(measured) < 2:
        return Probe(top.load, PEAK)

    enough = PEAK_SHARE * peak.goodput
    high = min((trial for trial in measured if trial.goodput >= enough), key=lambda trial: trial.load)
    # A scout that came near is not ruled out.
    short = [
        trial
        for trial in clean
        if trial.load < high.load and (trial.purpose != SCOUT or trial.goodput < 0.8 * peak.goodput)
    ]
    if high.load > 1:
        low = short[-1] if short else None
        guess = enough / _goodput_per_session(trials, enough) * 1.02 + 0.3 if short else 1.0
        load = scale.between(low.load if low else 0.5, high.load, guess) if low else max(1, high.load // 2)
        if load is not None:
            return Probe(load, NARROW)
        if low and _near_miss(trials, low, enough):
            return Probe(low.load, REPEAT)
    if high.load * beyond > top.load:
        return None
    return Finding("found", high, top)


def _goodput_per_session(trials: Trials, enough: float) -> float:
    """While goodput still rose in step with the load."""
    rising = [trial for trial in trials.all if trial.passed and 0 < trial.goodput < enough]
    session_s = sum(trial.load * trial.result.seconds for trial in rising)
    return sum(trial.goodput * trial.result.seconds for trial in rising) / session_s if session_s else enough


def _near_miss(trials: Trials, low: Trial, enough: float) -> bool:
    """Short by no more than one freeze could explain, and measured only once."""
    return low.goodput > 0.93 * enough and sum(trial.purpose != SCOUT for trial in trials.at(low.load)) < 2
