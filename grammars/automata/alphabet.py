"""Groups the characters that an NFA treats alike into classes, so that a DFA has few columns."""

from bisect import bisect_left
from collections import defaultdict

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import Chars
from castwell.grammars.automata.nfa import Nfa


class Alphabet:
    """The ends of the NFA's ranges cut the code points into intervals.

    Intervals that lie in the same sets form a class. Under `[a-z]x`, a-w and y-z are one class and
    x is another. Classes are numbered plainest first.
    """

    def __init__(self, nfa: Nfa) -> None:
        # A repetition's states share one label, which is far quicker to look up by identity.
        set_by_label = {id(label): label.ranges for label in nfa.labels if isinstance(label, Chars)}
        sets = list(dict.fromkeys(set_by_label.values()))
        self.interval_starts = _interval_starts(sets)
        owners_by_interval = _owners_by_interval(sets, self.interval_starts)
        class_by_owners = _classes(owners_by_interval, self.interval_starts)

        self.classes = list(class_by_owners.values())
        class_ids = {owners: class_id for class_id, owners in enumerate(class_by_owners)}
        no_class = len(self.classes)
        self.interval_classes = [class_ids.get(owners, no_class) for owners in owners_by_interval]

        ids_by_set: dict[chars.Ranges, set[int]] = {ranges: set() for ranges in sets}
        for owners, class_id in class_ids.items():
            for owner in owners:
                ids_by_set[sets[owner]].add(class_id)
        ids_by_label = {label: ids_by_set[ranges] for label, ranges in set_by_label.items()}
        no_ids: set[int] = set()
        self.classes_by_state = [ids_by_label.get(id(label), no_ids) for label in nfa.labels]


_Owners = tuple[int, ...]  # the indices of the sets that hold an interval


def _interval_starts(sets: list[chars.Ranges]) -> list[int]:
    starts = {0}
    for ranges in sets:
        for low, high in ranges:
            starts.add(low)
            starts.add(high + 1)
    return sorted(starts)


def _owners_by_interval(sets: list[chars.Ranges], starts: list[int]) -> list[_Owners]:
    owners: list[list[int]] = [[] for _ in starts]
    for owner, ranges in enumerate(sets):
        for low, high in ranges:
            for interval in range(bisect_left(starts, low), bisect_left(starts, high + 1)):
                owners[interval].append(owner)
    return list(map(tuple, owners))


def _classes(owners_by_interval: list[_Owners], starts: list[int]) -> dict[_Owners, chars.Ranges]:
    """Return the characters that each combination of sets holds, plainest first."""
    intervals: defaultdict[_Owners, list[chars.Range]] = defaultdict(list)
    for interval, owners in enumerate(owners_by_interval):
        if owners:
            intervals[owners].append((starts[interval], starts[interval + 1] - 1))
    order = sorted(intervals, key=lambda owners: chars.plainest(tuple(intervals[owners])))
    return {owners: tuple(intervals[owners]) for owners in order}
