"""Links that are slow enough to be what limits a measurement, and whether they were."""

import numpy as np

from hire.common.units import format_bandwidth, parse_bandwidth
from hire.topologies.graph import Topology
from hire.topologies.speeds import Shaping

LinkRates = dict[tuple[str, str], float]
"""Bits a second, by sender and receiver."""


def slowed(topology: Topology, flags: Shaping, bandwidth: str) -> Topology:
    """With `flags`, and with `bandwidth` if neither they nor the topology give any link one."""
    if flags.bandwidth is None and np.isinf(topology.bandwidths).all():
        flags = flags.model_copy(update={"bandwidth": parse_bandwidth(bandwidth)})
    return topology.shaped(flags)


def describe_links(topology: Topology) -> str:
    limited = topology.bandwidths[np.isfinite(topology.bandwidths)]
    delay = f", delayed by up to {1000 * topology.delays.max():g} ms" if topology.delays.any() else ""
    if not limited.size:
        return f"unlimited links{delay}"
    rates = dict.fromkeys(f"{format_bandwidth(rate)}/s" for rate in (limited.min(), limited.max()))
    return f"links of {' to '.join(rates)}{delay}"


def busiest_link(topology: Topology, rates: LinkRates) -> tuple[str, float] | tuple[None, None]:
    """The direction of a link that used the largest share of its bandwidth, and that share."""
    shares = {
        " -> ".join(way): rates[way] / bandwidth
        for ends, bandwidth in zip(topology.link_names, topology.bandwidths.tolist(), strict=True)
        for way in (ends, ends[::-1])
        if bandwidth < np.inf
    }
    return max(shares.items(), key=lambda each: each[1]) if shares else (None, None)
