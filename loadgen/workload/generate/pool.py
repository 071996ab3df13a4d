"""The sets of generated arguments that one call cycles through, and how preflight hands them to the workers."""

from collections.abc import Callable, Iterable
from itertools import cycle, zip_longest
from typing import NamedTuple

from loadgen.protocol.request import Json
from loadgen.workload.generate.serials import SerialField, filled

POOL = "{{ generated }}"
_SLOTS = "{{ serials }}"


class ArgumentSet(NamedTuple):
    arguments: Json
    slots: list[SerialField]

    @property
    def slot_paths(self) -> str:
        return repr([slot.path for slot in self.slots])

    def without_slots(self) -> ArgumentSet:
        return ArgumentSet(self.arguments, [])

    def without_trial(self) -> ArgumentSet:
        """With only the slots that are safe to use though the server has not been seen to accept them."""
        return ArgumentSet(self.arguments, [slot for slot in self.slots if slot.is_made_up])


type Pool = list[ArgumentSet]


def as_args(pool: Iterable[ArgumentSet]) -> Json:
    """In place of an entry's `args`. No plan that a user writes has these keys."""
    arguments, slots = zip(*pool, strict=True)
    return {POOL: list(arguments), _SLOTS: [list(map(list, each)) for each in slots]}


def pool_in(args: Json) -> Pool | None:
    if POOL not in args:
        return None
    pairs = zip_longest(args[POOL], args.get(_SLOTS, ()), fillvalue=())
    return [ArgumentSet(dict(arguments), [SerialField(*slot) for slot in slots]) for arguments, slots in pairs]


def drawing(pool: Pool, next_serial: Callable[[], str]) -> Callable[[], Json]:
    next_set = cycle(pool).__next__
    return lambda: filled(*next_set(), next_serial())
