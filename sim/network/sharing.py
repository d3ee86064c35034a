"""Max-min fair rates, by filling all bottlenecks that do not depend on one another at once."""

import numpy as np

from hire.common.types import Floats, Ints

EQUAL = 1 + 1e-9


def fair_rates(
    capacity: Floats, flow: Ints, channel: Ints, weight: Floats, limits: Floats, duty: Floats | None = None
) -> Floats:
    """[flow]: no rate can rise unless one that is no higher falls, or it passes its limit.

    `flow`, `channel` and `weight` are [hop]. A flow may send for only the share `duty` of the time. It then
    meets each other flow k for the share duty[k] of its own, so that on each of its channels
    weight * rate + sum(duty[k] * weight[k] * min(rate[k], rate)) <= capacity.
    """
    rates, left = limits.copy(), capacity.copy()
    mean_weight = weight if duty is None else weight * duty[flow]
    while len(flow):
        claims = np.bincount(channel, mean_weight, len(left))
        if duty is None:
            offers = (left / np.where(claims > 0, claims, 1))[channel]
        else:
            offers = left[channel] / (claims[channel] + weight - mean_weight)
        rates[flow] = limits[flow]
        np.minimum.at(rates, flow, offers)
        own = rates[flow]
        slowest = np.full(len(left), np.inf)
        np.minimum.at(slowest, channel, own)
        # Offers only rise. So a flow's rate is final if it is the slowest on the channel that holds it back.
        final = rates >= limits
        final[flow[offers <= EQUAL * slowest[channel]]] = True
        done = final[flow]
        left -= np.bincount(channel[done], (mean_weight * own)[done], len(left))
        np.maximum(left, 0, out=left)
        rest = (~done).nonzero()[0]
        flow, channel, weight, mean_weight = flow[rest], channel[rest], weight[rest], mean_weight[rest]
    return rates
