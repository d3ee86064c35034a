"""Links that are slow enough to be what limits a measurement."""

import numpy as np

from hire.common.units import format_bandwidth, parse_bandwidth
from hire.topologies.graph import Topology
from hire.topologies.speeds import Shaping


def slowed(topology: Topology, flags: Shaping, bandwidth: str) -> Topology:
    """With `flags`, and with `bandwidth` if neither they nor the topology give any link one."""
    if flags.bandwidth is None and np.isinf(topology.bandwidths).all():
        flags = flags.model_copy(update={"bandwidth": parse_bandwidth(bandwidth)})
    return topology.shaped(flags)


def describe_links(topology: Topology) -> str:
    limited = topology.bandwidths[np.isfinite(topology.bandwidths)]
    if not limited.size:
        return "links with no limit"
    rates = dict.fromkeys(f"{format_bandwidth(rate)}/s" for rate in (limited.min(), limited.max()))
    delay = f", delayed by up to {1000 * topology.delays.max():g} ms" if topology.delays.any() else ""
    return f"links of {' to '.join(rates)}{delay}"
