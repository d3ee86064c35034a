"""Records the load of each tier of links over time."""

import math

import numpy as np

from hire.common.types import Floats
from hire.sim.results.store import Tables
from hire.topologies.graph import Topology
from hire.topologies.machines import TIERS


def period_end(time_s: float) -> float:
    """Periods last 1 s until 1,000 s into a run, 10 s until 10,000 s, and so on."""
    length_s = 10 ** max(int(math.log10(max(time_s, 1))) - 2, 0)
    return float((time_s // length_s + 1) * length_s)


class LoadLog:
    """Writes the table `links`. Links with no limit have no load, and are left out."""

    def __init__(self, topology: Topology, capacity: Floats, tables: Tables, start_ms: int) -> None:
        self._capacity, self._tables, self._start_ms = capacity, tables, start_ms
        self._since_s = 0.0
        self.due_s = period_end(0)
        tiers = np.sort(topology.tiers[np.array(topology.links, np.int64).reshape(-1, 2)])
        names = [f"{TIERS[lower]}-{TIERS[upper]}" for upper, lower in tiers]
        of_channel = np.repeat(names + ["host"] * len(topology.host_links), 2)
        limited = np.isfinite(capacity[:-1])
        self._tiers = {
            str(name): (limited & (of_channel == name)).nonzero()[0]
            for name in dict.fromkeys(of_channel[limited][::-1])
        }

    def write(self, now_s: float, carried: Floats, peaks: Floats) -> None:
        """Of the period that ends now: [channel] its bytes, and its highest bytes a second."""
        length_s, time_ms = now_s - self._since_s, self._start_ms + round(1000 * self._since_s)
        for tier, channels in self._tiers.items() if length_s > 0 else ():
            capacity, sent = self._capacity[channels], carried[channels]
            shares = (sent.sum() / capacity.sum() / length_s, (sent / capacity).max() / length_s)
            loads = (100 * share for share in (*shares, (peaks[channels] / capacity).max()))
            self._tables.add("links", (time_ms, round(1000 * length_s), tier, sent.sum(), *loads))
        self._since_s, self.due_s = now_s, period_end(now_s)
