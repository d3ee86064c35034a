"""The flows that are under way, their rates, and when that next changes. Times are seconds."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import compress
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.model.flows import Flows
from hire.sim.network.sharing import fair_rates
from hire.topologies.routes import UNIQUE

Owner = TypeVar("Owner", bound=Hashable)

IDLE_TIME = 0.002
"""A finished flow's bandwidth may lie idle for this share of the length of the shortest step under way."""
IDLE_BANDWIDTH = 0.005
"""It may also for as long as no channel has more than this share idle."""
FEW_FLOWS = 2000
"""With no more, only `IDLE_TIME` counts. With more, so many of the next to end are looked at."""
DUTY_ERROR = 0.01
"""Duties and rates are worked out from each other until no duty changes by more."""
INSTANT_S = 1e-9
UNLIMITED = 1e30
"""Bytes a second: it stands for no limit, and keeps the arithmetic finite."""
_SIZE, _COMPUTE, _LEAD, _DUTY, _SENDING = range(5)


class Cycle(NamedTuple):
    """Makes one flow stand for many steps. Each lasts max(compute_s, lead_s + the time to send it)."""

    compute_s: float
    lead_s: float


@dataclass(slots=True)
class _Entry:
    slot: int
    flows: int
    began: float
    least_s: float
    """What its flows take alone. Infinite for a single flow, whose end is never put off."""


class Fluid(Generic[Owner]):
    """Flows belong to owners, which end with their last. Flows with one key are one *route* to the solver."""

    def __init__(self, capacity: Floats) -> None:
        self.now = 0.0
        self.loads = np.zeros(len(capacity))
        """[channel]: bytes a second, at the last rates."""
        self.peaks = np.zeros(len(capacity))
        """[channel]: the highest of `loads` since the caller cleared this."""
        self._capacity = capacity.clip(max=UNLIMITED)
        self._carried = np.zeros(len(capacity))
        self._owners: dict[Owner, _Entry] = {}
        self._by_slot: list[Owner] = []
        """In the order of their flows. Those that were removed stay until the next sweep."""
        self._unfinished = np.zeros(0, np.int64)
        """[slot]: how many flows."""
        # [flow]: its bytes left, which are NaN once it has ended, and what they were when last counted
        self._left, self._uncounted, self._counts, self._rates, self._due_s = np.zeros((5, 0))
        self._slot, self._position, self._route = np.zeros((3, 0), np.int64)
        self._ended = 0
        self._route_of: dict[int, int] = {}
        # [route]: its flows that have not ended, and the limit of each; and [fact, route] of a cycle, or NaN
        self._route_counts, self._limits = np.zeros((2, 0))
        self._cycle_facts = np.zeros((5, 0))
        # [hop], in the order of their routes
        self._hop_route, self._hop_channel = np.zeros((2, 0), np.int64)
        self._hop_weight = np.zeros(0)
        self._indexed = False
        self._change_at: float | None = math.inf
        """None while the rates are out of date."""

    def __contains__(self, owner: Owner) -> bool:
        return owner in self._owners

    def add(self, owner: Owner, flows: Flows, left: Floats, cycle: Cycle | None = None) -> None:
        """`left` is [flow]: the bytes to send, or NaN. With a `cycle` there is one flow, like no other."""
        least_s = math.inf
        if len(left) > 1:
            loads = np.bincount(flows.channel, (flows.sizes * flows.counts)[flows.flow] * flows.weight)
            least_s = (loads / np.where(self._capacity, self._capacity, np.inf)[: len(loads)]).max()
        self._owners[owner] = _Entry(len(self._by_slot), len(left), self.now, float(least_s))
        alive = (~np.isnan(left)).nonzero()[0]
        routes = self._routes_for(flows, cycle)[alive]
        np.add.at(self._route_counts, routes, flows.counts[alive])
        self._left, self._uncounted = (np.append(each, left[alive]) for each in (self._left, self._uncounted))
        self._counts = np.append(self._counts, flows.counts[alive])
        self._slot = np.append(self._slot, np.full(len(alive), len(self._by_slot)))
        self._position, self._route = np.append(self._position, alive), np.append(self._route, routes)
        self._unfinished = np.append(self._unfinished, len(alive))
        self._by_slot.append(owner)
        self._indexed, self._change_at = False, None

    def remove(self, owner: Owner) -> tuple[Floats, float]:
        """Returns what each of its flows had left, or NaN, and the seconds for which a cycle has sent."""
        entry = self._owners.pop(owner)
        own = slice(*self._slot.searchsorted([entry.slot, entry.slot + 1]))
        left = np.full(entry.flows, np.nan)
        left[self._position[own]] = self._left[own]
        unfinished = own.start + (~np.isnan(self._left[own])).nonzero()[0]
        self._uncounted[unfinished] -= self._left[unfinished]
        self._end(unfinished)
        return left, self._cycle_facts.item(_SENDING, self._route[own.start])

    def take_carried(self) -> Floats:
        """[channel]: the bytes since the last call."""
        self._count_bytes()
        carried, self._carried = self._carried, np.zeros_like(self._carried)
        return carried

    def next_change(self) -> float:
        """When an owner ends, or the rates must be worked out again."""
        if self._change_at is None:
            self.loads = np.zeros_like(self.loads)
            self._change_at = self.now + self._solve() if self._owners else math.inf
        return self._change_at

    def advance(self, time: float) -> list[Owner]:
        """To a time no later than `next_change`. Returns the owners with nothing left, to be removed."""
        if not self._owners or (time <= self.now and self._change_at is None):
            self.now = max(time, self.now)
            return []
        if time >= self.next_change():
            self._change_at = None
        elapsed, self.now = max(time - self.now, 0), max(time, self.now)
        self._left -= self._rates * elapsed
        self._due_s -= elapsed
        self._cycle_facts[_SENDING, self._cycles] += self._cycle_facts[_DUTY, self._cycles] * elapsed
        finished = (self._due_s <= INSTANT_S + 4 * math.ulp(time)).nonzero()[0]
        if not len(finished):
            return []
        self._end(finished)
        slots = self._slot[finished]
        return [self._by_slot[slot] for slot in np.unique(slots[self._unfinished[slots] == 0])]

    def _routes_for(self, flows: Flows, cycle: Cycle | None) -> Ints:
        """[flow]. Those that are new are added."""
        known, first, routes = self._route_of, len(self._limits), []
        new: list[int] = []
        for flow, key in enumerate(flows.keys.tolist()):
            unused = first + len(new)
            routes.append(unused if key == UNIQUE else known.setdefault(key, unused))
            if routes[-1] == unused:
                new.append(flow)
        route = np.array(routes)
        if new:
            is_new = np.zeros(len(route), np.bool_)
            is_new[new] = True
            hops = is_new[flows.flow].nonzero()[0]
            hops = hops[flows.flow[hops].argsort(kind="stable")]
            self._hop_route = np.append(self._hop_route, route[flows.flow[hops]])
            self._hop_channel = np.append(self._hop_channel, flows.channel[hops])
            self._hop_weight = np.append(self._hop_weight, flows.weight[hops])
            self._route_counts = np.append(self._route_counts, np.zeros(len(new)))
            self._limits = np.append(self._limits, flows.limits[new].clip(max=UNLIMITED))
            facts = [[flows.sizes[0]], *zip(cycle), [1], [0]] if cycle else np.full((5, len(new)), np.nan)
            self._cycle_facts = np.append(self._cycle_facts, facts, axis=1)
        return route

    def _end(self, flows: Ints) -> None:
        self._left[flows] = np.nan
        self._ended += len(flows)
        np.subtract.at(self._route_counts, self._route[flows], self._counts[flows])
        np.subtract.at(self._unfinished, self._slot[flows], 1)
        self._change_at = None

    def _count_bytes(self) -> None:
        left = np.fmax(self._left, 0)
        sent = np.bincount(self._route, (self._uncounted - left) * self._counts, len(self._limits))
        self._uncounted = left
        by_hop = sent.take(self._hop_route) * self._hop_weight
        self._carried += np.bincount(self._hop_channel, by_hop, len(self._carried))

    def _sweep(self) -> None:
        """Drop the flows that have ended, and the slots and routes that have no other."""
        self._count_bytes()
        flows, slots, routes = ~np.isnan(self._left), self._unfinished > 0, self._route_counts > 0
        slot_after, route_after = slots.cumsum() - 1, routes.cumsum() - 1
        self._left, self._uncounted = self._left[flows], self._uncounted[flows]
        self._counts, self._position = self._counts[flows], self._position[flows]
        self._slot, self._route = slot_after[self._slot[flows]], route_after[self._route[flows]]
        self._unfinished, self._by_slot = self._unfinished[slots], list(compress(self._by_slot, slots))
        for slot, owner in enumerate(self._by_slot):
            self._owners[owner].slot = slot
        renumbered = np.where(routes, route_after, -1).tolist()
        self._route_of = {key: renumbered[old] for key, old in self._route_of.items() if renumbered[old] >= 0}
        self._route_counts, self._limits = self._route_counts[routes], self._limits[routes]
        self._cycle_facts = self._cycle_facts[:, routes]
        hops = routes[self._hop_route]
        self._hop_route = route_after[self._hop_route[hops]]
        self._hop_channel, self._hop_weight = self._hop_channel[hops], self._hop_weight[hops]
        self._ended, self._indexed = 0, False

    def _index(self) -> None:
        """Work out what holds until flows are added or swept out."""
        in_use = np.zeros(len(self._capacity), np.bool_)
        in_use[self._hop_channel] = True
        # The solver numbers only the channels that are in use.
        self._in_use, self._channels = in_use.nonzero()[0], (in_use.cumsum() - 1).take(self._hop_channel)
        self._first_flows = self._slot.searchsorted(np.arange(len(self._by_slot)))
        self._cycles = (~np.isnan(self._cycle_facts[_SIZE])).nonzero()[0]
        self._indexed = True

    def _solve(self) -> float:
        """Returns for how long the new rates hold."""
        if 8 * self._ended > len(self._left):
            self._sweep()
        if not self._indexed:
            self._index()
        weight = self._hop_weight * self._route_counts.take(self._hop_route)
        hops = (weight > 0).nonzero()[0]
        route, channel, weight = self._hop_route.take(hops), self._channels.take(hops), weight.take(hops)
        if len(self._cycles):
            rates = self._mean_rates(route, channel, weight)
        else:
            rates = fair_rates(self._capacity[self._in_use], route, channel, weight, self._limits)
        self.loads[self._in_use] = np.bincount(channel, weight * rates.take(route), len(self._in_use))
        np.maximum(self.peaks, self.loads, out=self.peaks)
        self._rates = rates.take(self._route)
        with np.errstate(divide="ignore"):
            self._due_s = self._left / self._rates
        owner_ends_s = float(np.fmin.reduce(np.fmax.reduceat(self._due_s, self._first_flows)))
        shortest_s = min(max(self.now - entry.began, entry.least_s) for entry in self._owners.values())
        stale_s = float(np.fmin.reduce(self._due_s)) + IDLE_TIME * shortest_s
        if stale_s < owner_ends_s and len(self._left) - self._ended > FEW_FLOWS:
            stale_s = max(stale_s, self._until_idle(owner_ends_s))
        return min(owner_ends_s, stale_s)

    def _until_idle(self, latest_s: float) -> float:
        """Seconds until the flows that end have left more than `IDLE_BANDWIDTH` of some channel idle."""
        flows = (self._due_s < latest_s).nonzero()[0]
        if len(flows) > FEW_FLOWS:
            flows = flows[self._due_s[flows].argpartition(FEW_FLOWS)[:FEW_FLOWS]]
            latest_s = self._due_s[flows].max()
        flows = flows[self._due_s[flows].argsort()]
        first, last = (self._hop_route.searchsorted(self._route[flows] + side) for side in (0, 1))
        # [hop of these flows], by channel and then by time
        flow = flows.repeat(last - first)
        hop = np.arange(len(flow)) + (last - (last - first).cumsum()).repeat(last - first)
        order = self._hop_channel[hop].argsort(kind="stable")
        flow, hop, channel = flow[order], hop[order], self._hop_channel[hop[order]]
        shares = self._rates[flow] * self._counts[flow] * self._hop_weight[hop] / self._capacity[channel]
        before = shares.cumsum() - shares
        idle = before + shares - before[channel.searchsorted(channel)]
        return float(self._due_s[flow[idle > IDLE_BANDWIDTH]].min(initial=latest_s))

    def _mean_rates(self, route: Ints, channel: Ints, weight: Floats) -> Floats:
        """[route], where a cycle's is its size over the length of its step."""
        cycles = self._cycles
        size, compute_s, lead_s = self._cycle_facts[[_SIZE, _COMPUTE, _LEAD]][:, cycles]
        duty = np.ones(len(self._limits))
        duty[cycles] = self._cycle_facts[_DUTY, cycles]
        for _ in range(20):
            rates = fair_rates(self._capacity[self._in_use], route, channel, weight, self._limits, duty)
            sending_s = size / rates[cycles].clip(1 / UNLIMITED)
            step_s = np.maximum(compute_s, lead_s + sending_s)
            before, duty[cycles] = duty[cycles], sending_s / step_s
            if np.abs(duty[cycles] - before).max() <= DUTY_ERROR:
                break
        self._cycle_facts[_DUTY, cycles] = duty[cycles]
        rates[cycles] *= duty[cycles]
        # What error remains must not overfill a channel.
        loads = np.bincount(channel, weight * rates[route], len(self._in_use))
        excess = np.ones(len(rates))
        np.maximum.at(excess, route, (loads / self._capacity[self._in_use].clip(1 / UNLIMITED))[channel])
        return rates / excess
