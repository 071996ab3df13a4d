"""The knee of a closed loop with no latency objective: the smallest load that reaches 95% of the peak goodput.

A closed loop builds no backlog, and its latency only trebles at three times a server's slots. What it does show is that
goodput stops rising. Until it has, the bracket search leads, since errors or the generator may give way first.
"""

import math

from loadgen.strategy.knee.bracket import Finding, Probe, Scale
from loadgen.strategy.knee.trials import NARROW, PEAK, REPEAT, SCOUT, Trial, Trials

PEAK_SHARE = 0.95
NEAR_SHARE = 0.9
ROUGH_SHARE = 0.87
"""Scouts are too short to be believed within 5%."""
BEYOND = 1.25
"""How far past the knee the plateau must have been seen."""
FALLEN_SHARE = 0.7
FREEZE_S = 0.3


def smallest_sufficient(trials: Trials, scale: Scale) -> Probe | Finding | None:
    """None while no plateau is in sight."""
    standing = trials.standing()
    failure = next((trial for trial in standing if not trial.passed), None)
    clean = [trial for trial in standing if failure is None or trial.load < failure.load]
    if len(clean) < 2 or (failure and failure.generators_fault):
        return None
    top, best = clean[-1], max(clean, key=lambda trial: trial.goodput)
    per_session = scale.unhindered_per_s or trials.goodput_per_session()
    if not per_session:
        return None
    # Agents that go on asking at their own pace would queue for many seconds at the next doubling.
    swamped = scale.mode == "agents" and top.load * per_session > 1.5 * best.goodput
    if not swamped and not any(
        trial.goodput >= ROUGH_SHARE * best.goodput and trial.load * BEYOND <= top.load for trial in clean
    ):
        return None

    measured = [trial for trial in trials.all if trial.passed and trial.purpose != SCOUT and trial.load <= top.load]
    if not measured:
        return Probe(next((each for each in clean if each.load * per_session > BEYOND * best.goodput), top).load, PEAK)
    peak, scatter = _peak_goodput(measured), trials.baseline.scatter

    def doubt(trial: Trial) -> float:
        """Two standard errors of its goodput."""
        return 2 * scatter * trial.goodput / math.sqrt(max(1.0, trial.goodput * trial.result.seconds))

    if best.purpose == SCOUT and best.goodput - doubt(best) > 1.03 * peak:
        return Probe(best.load, PEAK)

    unfrozen = max(peak, best.goodput - doubt(best))

    def suffices(trial: Trial) -> bool:
        # Time on the wire leaves slots briefly empty. One more session would fill those gaps, and has no slot itself.
        if trial.goodput >= NEAR_SHARE * unfrozen and unfrozen - trial.goodput + doubt(trial) < 0.85 * per_session:
            return True
        # The benefit of the doubt goes to a load that would reach the peak if nothing slowed it.
        could = trial.load * per_session >= PEAK_SHARE * peak
        return trial.goodput + could * doubt(trial) >= PEAK_SHARE * peak

    # Where goodput falls off a cliff, the peak may lie between the loads tried.
    fallen = next((trial for trial in clean if trial.load > best.load and trial.goodput < FALLEN_SHARE * peak), None)
    if fallen:
        edge = max(trial.load for trial in clean if trial.load < fallen.load)
        if fallen.load > 1.1 * edge and (load := scale.between(edge, fallen.load, None)) is not None:
            return Probe(load, NARROW)

    high = min(filter(suffices, measured), key=lambda trial: trial.load)
    if probe := _narrow(trials, scale, high, peak, per_session):
        return probe
    return Finding("found", high, top) if high.load * BEYOND <= top.load else None


def _peak_goodput(measured: list[Trial]) -> float:
    """The mean along the plateau, since the greatest of several noisy figures is too great."""
    greatest = max(trial.goodput for trial in measured)
    level = sorted((trial for trial in measured if trial.goodput >= 0.92 * greatest), key=lambda trial: trial.load)
    # The plateau's first load may still be on the slope.
    level = [trial for trial in level if trial.load > 1.1 * level[0].load] or level[-1:]
    return sum(trial.goodput * trial.result.seconds for trial in level) / sum(trial.result.seconds for trial in level)


def _narrow(trials: Trials, scale: Scale, high: Trial, peak: float, per_session: float) -> Probe | None:
    """A step that might show a smaller load to be enough."""
    if high.load == 1:
        return None
    ruled_out = [
        trial
        for trial in trials.standing()
        if trial.load < high.load and (trial.purpose != SCOUT or trial.goodput < 0.8 * peak)
    ]
    if not ruled_out:
        return Probe(high.load // 2, NARROW)
    low = ruled_out[-1]
    if (load := scale.between(low.load, high.load, peak / per_session)) is not None:
        return Probe(load, NARROW)
    # Among a few sessions, one more or less is a large error, so a miss that one freeze could explain is tried again.
    unfrozen = low.goodput * (1 + FREEZE_S / low.result.seconds)
    tries = sum(trial.purpose != SCOUT for trial in trials.at(low.load))
    return Probe(low.load, REPEAT) if low.load < 20 and tries < 2 and unfrozen >= PEAK_SHARE * peak else None
