"""What the retrofitted schedulers read from a pool of machines."""

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model import Pool
from hire.scheduler.model.pools import SLOTS

FULL_SCAN_MS = 16


def loads(pool: Pool, scale: int) -> Ints:
    """[machine]: the share in use of each resource, rounded down to parts of `scale`, and summed."""
    priced = pool.priced
    shares = pool.capacity[priced] - pool.free[priced]
    shares *= scale
    shares //= pool.divisor[priced]
    summed: Ints = np.add.reduce(shares)
    return summed


def scan_ms(pool: Pool, examined: int) -> int:
    """The simulated length of a decision that looked at so many machines."""
    return max(1, FULL_SCAN_MS * examined // max(1, pool.size))


class PoolChanges:
    """Finds the machines of a pool whose free resources have changed."""

    def __init__(self, pool: Pool) -> None:
        # A task that demands nothing still takes an instance of its switch.
        self._free = pool.free[:SLOTS] if pool.kind == "switch" else pool.free
        self._seen = self._free.tobytes()
        self._marked: set[int] = set()

    def take(self) -> list[int]:
        """The machines that look different since the last call, and those marked meanwhile."""
        changed, self._marked = self._marked, set()
        if (state := self._free.tobytes()) != self._seen:
            cells = (self._free.ravel() != np.frombuffer(self._seen, dtype=np.int64)).nonzero()[0]
            changed.update(cell % self._free.shape[1] for cell in cells.tolist())
            self._seen = state
        return sorted(changed)

    def mark(self, machine: int) -> None:
        """Have `take` name it. A claim and a release between two calls can cancel out."""
        self._marked.add(machine)
