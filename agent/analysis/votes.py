"""What a second model has called one object, and when to ask it again."""

import math
from collections import defaultdict, deque

from agent.model.findings import Finding

#: A new object is looked at in this many frames running.
FIRST_LOOKS = 3
#: After that, the wait doubles with each look that agrees, and starts over at one that does not.
SHORTEST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 8.0
#: Older looks lose their vote, so that a track that has passed to another object is renamed.
REMEMBERED_LOOKS = 20


class Votes:
    def __init__(self, voter: object) -> None:
        #: Tells apart the models, and settings of them, whose answers must not be mixed.
        self.voter = voter
        #: The label with the greatest sum of scores, and the mean of those.
        self.verdict: tuple[str, float] | None = None
        #: The clock at which the next look is wanted.
        self.due = -math.inf
        self._looks: deque[Finding | None] = deque(maxlen=REMEMBERED_LOOKS)
        self._wait = 0.0

    def add(self, answer: Finding | None, clock: float) -> None:
        """`answer` is None when no class reached the model's threshold."""
        before = self.verdict
        self._looks.append(answer)
        scores = defaultdict(list)
        for look in filter(None, self._looks):
            scores[look.label].append(look.score)
        if scores:
            label = max(scores, key=lambda label: sum(scores[label]))
            self.verdict = label, round(sum(scores[label]) / len(scores[label]), 4)
        if len(self._looks) >= FIRST_LOOKS:
            # An object that has no name yet is looked at often, but not for ever.
            agrees = before[0] == answer.label if before and answer else self._may_rest(answer)
            wait = 2 * self._wait if agrees else 0
            self._wait = min(max(wait, SHORTEST_WAIT_SECONDS), LONGEST_WAIT_SECONDS)
        self.due = clock + self._wait

    def _may_rest(self, answer: Finding | None) -> bool:
        return not answer and (bool(self.verdict) or len(self._looks) == REMEMBERED_LOOKS)
