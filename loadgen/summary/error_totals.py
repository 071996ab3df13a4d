"""The error groups of all workers, added up in bounded memory."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from loadgen.metrics.error_groups import OTHER_MESSAGES
from loadgen.metrics.worker_report import ErrorSample

MOST_GROUPS = 100
SAMPLES_A_CLASS = 3


class ErrorTotals:
    """The rarest groups make room, so that a message which starts late and then dominates is still seen."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str], ErrorSample] = {}
        self._fold_at = 2 * MOST_GROUPS

    def add(self, group: ErrorSample) -> None:
        self._merge(group)
        if len(self._groups) > self._fold_at:
            self._fold_rarest()

    def commonest_first(self) -> list[ErrorSample]:
        return sorted(self._groups.values(), key=lambda group: -group.count)

    def _merge(self, group: ErrorSample) -> None:
        key = group.kind, group.name, group.pattern
        known = self._groups.get(key)
        self._groups[key] = replace(known, count=known.count + group.count) if known else group

    def _fold_rarest(self) -> None:
        groups, self._groups = self.commonest_first(), {}
        for index, group in enumerate(groups):
            self._merge(group if index < MOST_GROUPS else replace(group, pattern=OTHER_MESSAGES))
        self._fold_at = len(self._groups) + MOST_GROUPS


def first_of_each_class(groups: Iterable[ErrorSample]) -> list[ErrorSample]:
    seen, samples = Counter[str](), []
    for group in groups:
        seen[group.kind] += 1
        if seen[group.kind] <= SAMPLES_A_CLASS:
            samples.append(group)
    return samples
