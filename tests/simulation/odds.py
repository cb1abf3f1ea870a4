"""What can go wrong with a request, and how likely that is in one schedule.

A schedule has a few faults and a few delays, at places that are spread evenly over a call. The same
chance at every request would end most calls early.
"""

import collections
import enum
import re


class Fate(enum.StrEnum):
    DONE = "done"
    REFUSED = "refused for now"
    DENIED = "refused for good"
    REPLY_LOST = "done, but the reply is lost"
    TIMED_OUT = "times out, and is still on its way"
    GIVEN_UP = "times out past the deadline, and is still on its way"
    LATE = "lands late"
    KILLED = "its process is killed"
    INTERRUPTED = "Ctrl-C"
    DONE_THEN_INTERRUPTED = "done, and then Ctrl-C"


_FAULTS = {
    Fate.REFUSED: 1,
    Fate.DENIED: 1,
    Fate.REPLY_LOST: 4,
    Fate.TIMED_OUT: 6,
    Fate.GIVEN_UP: 1,
    Fate.KILLED: 2,
    Fate.INTERRUPTED: 3,
    Fate.DONE_THEN_INTERRUPTED: 2,
}


class Odds:
    def __init__(self, random, lengths, delayed, failing, fates=None):
        """`lengths` has a call's usual number of each kind of request. The others name kinds."""
        self._random = random
        self._fates = fates or _FAULTS
        self.switch_rate = random.choice([0, 0, 0, 0.03, 0.2, 1])  # to another process, each step
        self.release_rate = random.choice([0, 0, 0.01, 0.05])  # of a delayed request, each step

        def places(kinds, counts):
            chosen = random.choices(kinds, k=random.choice(counts))
            return {(kind, random.randrange(lengths[kind])) for kind in chosen}

        self._delays = places(delayed, [0, 1, 1, 1, 2, 3])
        self._faults = places(failing, [0, 1, 1, 2, 3])
        self._counts = collections.Counter()
        self._troubled = None  # the process whose last change met a fault

    def place(self, process, kind, request):
        """Count a request. The result is for `delays` and `fate`."""
        self._counts[process, kind] += 1
        return kind, self._counts[process, kind] - 1

    def delays(self, place):
        """Whether the other processes overtake this request."""
        return _take(self._delays, place)

    def fate(self, process, place):
        is_repeat = self._troubled is process and place[0] != "read"
        if is_repeat:
            self._troubled = None
        if _take(self._faults, place) or (is_repeat and self._random.random() < 0.35):
            self._troubled = process
            return self._random.choices(list(self._fates), list(self._fates.values()))[0]
        return Fate.DONE


class Aim:
    """Odds under which all goes well, except for the requests that match their process's pattern.

    The other processes overtake those. With `fate`, the first of them meets that instead.
    """

    switch_rate = release_rate = 0

    def __init__(self, patterns, fate=None):
        self._patterns, self._fate, self.hits = patterns, fate, collections.Counter()

    def place(self, process, kind, request):
        if not re.match(self._patterns.get(process.name, "$"), str(request)):
            return 0
        self.hits[process.name] += 1
        return self.hits[process.name]

    def delays(self, place):
        return place and not self._fate

    def fate(self, process, place):
        return self._fate if self._fate and place == 1 else Fate.DONE


def _take(places, place):
    is_chosen = place in places
    places.discard(place)
    return is_chosen
