"""What lets an aggregation go on after a move: which workers have completed the call that it interrupted.

A worker completes a call only with all others in it, so two workers are at most one call apart. Those who are
ahead make their last call once more, for the sake of the others, and drop its result.
"""

from collections.abc import Callable

from hire.hosts.client import NoAnswerError

_RESIDUES = 3
"""Counts that differ by at most 1 can be ordered by their residues modulo 3."""
_VOTE_BITS = 10
"""Of each residue's count of votes. A composite has at most 512 workers."""
_UNREPEATABLE = "a move interrupted a call, and a worker that has started afresh cannot repeat it"


class CallCount:
    """One worker's count of completed calls, modulo 3, with the last of them. It outlasts an instance."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """From now on the worker takes part in whichever call the others are making."""
        self._residue: int | None = None
        self._last: Callable[[], object] | None = None

    def completed(self, call: Callable[[], object]) -> None:
        assert self._residue is not None
        self._residue, self._last = (self._residue + 1) % _RESIDUES, call

    @property
    def vote(self) -> int:
        """A number that can be summed with the other workers' votes. 0 if it has no count."""
        return 0 if self._residue is None else 1 << _VOTE_BITS * self._residue

    def catch_up(self, votes: int, workers: int) -> None:
        """Given the sum of all votes, repeats the last call if some worker has not completed it."""
        tally = [votes >> _VOTE_BITS * residue & (1 << _VOTE_BITS) - 1 for residue in range(_RESIDUES)]
        ahead = next((r for r in range(_RESIDUES) if tally[r] and not tally[(r + 1) % _RESIDUES]), 0)
        if self._residue is None:
            self._residue = ahead
        elif self._residue != ahead:
            if sum(tally) < workers:
                raise NoAnswerError(_UNREPEATABLE)
        elif tally[ahead] < sum(tally) == workers:
            if self._last is None:
                raise NoAnswerError(_UNREPEATABLE)
            self._last()
