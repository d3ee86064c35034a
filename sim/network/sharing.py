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
    final = np.zeros(len(limits), np.bool_)
    # [hop]: the weight in the mean, and what is added to that while the flow itself sends
    mean = weight if duty is None else weight * duty.take(flow)
    burst = None if duty is None else weight - mean
    while len(flow):
        claims = np.bincount(channel, mean, len(left))
        if burst is None:
            offers = (left / np.where(claims, claims, 1)).take(channel)
        else:
            offers = left.take(channel) / (claims.take(channel) + burst)
        np.copyto(rates, limits, where=~final)
        np.minimum.at(rates, flow, offers)
        own = rates.take(flow)
        slowest = np.full(len(left), np.inf)
        np.minimum.at(slowest, channel, own)
        # Offers only rise. So a flow's rate is final if it is the slowest on the channel that holds it back.
        final |= rates >= limits
        final[flow.compress(offers <= (EQUAL * slowest).take(channel))] = True
        is_done = final.take(flow)
        done, rest = is_done.nonzero()[0], (~is_done).nonzero()[0]
        left -= np.bincount(channel.take(done), mean.take(done) * own.take(done), len(left))
        np.maximum(left, 0, out=left)
        flow, channel, mean = flow.take(rest), channel.take(rest), mean.take(rest)
        burst = None if burst is None else burst.take(rest)
    return rates
