"""Accrual failure detection: how long a silence must be before it counts as a failure.

Time is counted in rounds of the health loop, so a controller that is itself held up suspects nobody for that.
"""

from dataclasses import dataclass

SILENT_GAPS = 8
"""A silence counts as a failure when it is this many times the longest recent gap between signs of life."""
LONGEST_GAP = 15.0
"""In rounds. It bounds the patience, at SILENT_GAPS * LONGEST_GAP."""
DECAY = 0.98
"""The part of a gap that is still remembered after one more sign of life."""
DOUBT = 0.25
"""What a round counts for when the fault may well be the observer's."""


@dataclass
class Suspicion:
    """The silence of one switch, link or task, measured against what has been usual for it lately."""

    least_gap: float = 1.0
    silence: float = 0.0
    """Weighted rounds since its last sign of life."""
    _gap: float = 0.0

    @property
    def usual_gap(self) -> float:
        return max(self._gap, self.least_gap)

    @property
    def failed(self) -> bool:
        return self.silence >= SILENT_GAPS * self.usual_gap

    def observe(self, heard: bool, weight: float) -> None:
        """Ends one round. What comes back after it was called failed gets twice the patience."""
        if not heard:
            self.silence += weight
            return
        gap = 2 * self.usual_gap if self.failed else self.silence + 1
        self._gap, self.silence = min(max(gap, DECAY * self._gap), LONGEST_GAP), 0.0


def confidence(silent: int, watched: int) -> float:
    """The weight of a round. When most fall silent together, the likelier cause is on our side."""
    return DOUBT if silent > max(watched / 2, 1) else 1.0
