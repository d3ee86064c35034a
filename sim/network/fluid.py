"""The flows that are under way, their rates, and when that next changes. Times are seconds."""

import math
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from hire.common.types import Floats, Ints
from hire.sim.network.flows import UNIQUE, Flows
from hire.sim.network.sharing import fair_rates

Owner = TypeVar("Owner", bound=Hashable)

STALENESS = 0.002
"""A finished flow's bandwidth may lie idle for this share of the length of the shortest step under way."""
DUTY_ERROR = 0.01
"""Duties and rates are worked out from each other until no duty changes by more."""
INSTANT_S = 1e-9
UNLIMITED = 1e30
"""Bytes a second: it stands for no limit, and keeps the arithmetic finite."""
_SIZE, _COUNT, _LIMIT, _UNCOUNTED, _COMPUTE, _LEAD, _DUTY, _SENDING = range(8)


class Cycle(NamedTuple):
    """Makes one flow stand for many steps. Each lasts max(compute_s, lead_s + the time to send it)."""

    compute_s: float
    lead_s: float


class Fluid(Generic[Owner]):
    """Flows belong to owners, which end with their last. Flows with one key are one *route* to the solver."""

    def __init__(self, capacity: Floats) -> None:
        self.now = 0.0
        self.loads = np.zeros(len(capacity))
        """[channel]: bytes a second, at the last rates."""
        self.peaks = np.zeros(len(capacity))
        """[channel]: the highest of `loads` since the caller cleared this."""
        self.solves = 0
        self._capacity = capacity.clip(max=UNLIMITED)
        self._carried = np.zeros(len(capacity))
        self._owners: dict[Owner, int] = {}
        """Each with a number, which rises."""
        self._by_number: dict[int, Owner] = {}
        self._last_number = 0
        self._spans: dict[int, tuple[float, float]] = {}
        """For each owner whose flows end one by one: when it began, and the least that it can take."""
        # [flow], in the order of their owners. A flow that has ended has NaN left, until it is swept out.
        self._left = np.zeros(0)
        self._facts = np.zeros((8, 0))
        self._owner, self._position, self._key, self._route = np.zeros((4, 0), np.int64)
        self._rates, self._due = np.zeros((2, 0))
        """The second is the seconds until it ends."""
        # [hop]
        self._hop_flow, self._hop_channel = np.zeros((2, 0), np.int64)
        self._hop_weight = np.zeros(0)
        self._ended = 0
        self._grouped = False
        self._change_at: float | None = math.inf
        """None while the rates are out of date."""

    def __contains__(self, owner: Owner) -> bool:
        return owner in self._owners

    def add(self, owner: Owner, flows: Flows, left: Floats, cycle: Cycle | None = None) -> None:
        """`left` is [flow]: the bytes to send, or NaN. With a `cycle` there is one flow."""
        self._last_number += 1
        number = self._owners[owner] = self._last_number
        self._by_number[number] = owner
        if len(left) > 1:
            loads = np.bincount(flows.channel, (flows.sizes * flows.counts)[flows.flow] * flows.weight)
            least_s = (loads / np.where(self._capacity, self._capacity, np.inf)[: len(loads)]).max()
            self._spans[number] = self.now, float(least_s)
        facts = np.zeros((8, len(left)))
        facts[:_COMPUTE] = flows.sizes, flows.counts, flows.limits.clip(max=UNLIMITED), left
        facts[_COMPUTE], facts[_LEAD] = cycle or (np.nan, np.nan)
        facts[_DUTY] = 1
        self._hop_flow = np.concatenate([self._hop_flow, len(self._left) + flows.flow])
        self._hop_channel = np.concatenate([self._hop_channel, flows.channel])
        self._hop_weight = np.concatenate([self._hop_weight, flows.weight])
        self._left = np.concatenate([self._left, left])
        self._facts = np.concatenate([self._facts, facts], axis=1)
        self._owner = np.concatenate([self._owner, np.full(len(left), number)])
        self._position = np.concatenate([self._position, np.arange(len(left))])
        self._key = np.concatenate([self._key, flows.keys])
        self._grouped, self._change_at = False, None

    def remove(self, owner: Owner, flows: int) -> tuple[Floats, float]:
        """Returns what each of its flows had left, or NaN, and the seconds for which a cycle has sent."""
        number = self._owners.pop(owner)
        del self._by_number[number]
        self._spans.pop(number, None)
        own = slice(*self._owner.searchsorted([number, number + 1]))
        left = np.full(flows, np.nan)
        left[self._position[own]] = self._left[own]
        sending_s = float(self._facts[_SENDING, own].sum())
        unfinished = own.start + (~np.isnan(self._left[own])).nonzero()[0]
        self._facts[_UNCOUNTED, unfinished] -= self._left[unfinished]
        self._end(unfinished)
        return left, sending_s

    def take_carried(self) -> Floats:
        """[channel]: the bytes since the last call."""
        self._count_bytes()
        carried, self._carried = self._carried, np.zeros_like(self._carried)
        return carried

    def next_change(self) -> float:
        """When an owner ends, or the rates must be worked out again."""
        if self._change_at is None:
            self._change_at = self._solve() if self._owners else self._rest()
        return self._change_at

    def advance(self, time: float) -> list[Owner]:
        """To a time no later than `next_change`. Returns the owners with nothing left, to be removed."""
        if not self._owners or (time <= self.now and self._change_at is None):
            self.now = max(time, self.now)
            return []
        self.next_change()
        elapsed, self.now = max(time - self.now, 0), max(time, self.now)
        self._left -= self._rates * elapsed
        self._facts[_SENDING, self._cycles] += self._facts[_DUTY, self._cycles] * elapsed
        finished = (self._due <= elapsed + INSTANT_S + 4 * math.ulp(time)).nonzero()[0]
        if not len(finished):
            self._due -= elapsed
            if time >= self.next_change():
                self._change_at = None
            return []
        self._end(finished)
        owners = self._owner_at[finished]
        np.subtract.at(self._unfinished, owners, 1)
        return [self._by_number[n] for n in self._numbers[np.unique(owners[self._unfinished[owners] == 0])]]

    def _end(self, flows: Ints) -> None:
        self._left[flows] = np.nan
        self._ended += len(flows)
        if self._grouped:
            np.subtract.at(self._route_counts, self._route[flows], self._facts[_COUNT, flows])
        self._change_at = None

    def _count_bytes(self) -> None:
        left = np.fmax(self._left, 0)
        sent = np.fmax(self._facts[_UNCOUNTED] - left, 0) * self._facts[_COUNT]
        self._facts[_UNCOUNTED] = left
        self._carried += np.bincount(
            self._hop_channel, sent.take(self._hop_flow) * self._hop_weight, len(self._carried)
        )

    def _rest(self) -> float:
        self._sweep()
        self.loads = np.zeros_like(self.loads)
        return math.inf

    def _sweep(self) -> None:
        """Drop the flows that have ended."""
        self._count_bytes()
        alive = ~np.isnan(self._left)
        hops = alive[self._hop_flow]
        self._hop_flow = (alive.cumsum() - 1)[self._hop_flow[hops]]
        self._hop_channel, self._hop_weight = self._hop_channel[hops], self._hop_weight[hops]
        self._left, self._facts = self._left[alive], self._facts.compress(alive, axis=1)
        self._owner, self._position, self._key = self._owner[alive], self._position[alive], self._key[alive]
        self._ended, self._grouped = 0, False

    def _group(self) -> None:
        """Work out all that holds until flows are added or swept out."""
        self._sweep()
        keys = np.where(self._key == UNIQUE, -1 - np.arange(len(self._key)), self._key)
        _, first, self._route = np.unique(keys, return_index=True, return_inverse=True)
        self._route_counts = np.bincount(self._route, self._facts[_COUNT])
        self._route_limits = self._facts[_LIMIT, first]
        hops = first[self._route[self._hop_flow]] == self._hop_flow
        # [hop of a route]. The solver numbers only the channels that are in use.
        self._hops = self._route[self._hop_flow[hops]], self._hop_weight[hops]
        in_use = np.zeros(len(self._capacity), np.bool_)
        in_use[self._hop_channel] = True
        self._in_use, self._channels = in_use.nonzero()[0], (in_use.cumsum() - 1)[self._hop_channel[hops]]
        self._numbers, self._firsts, self._owner_at, self._unfinished = np.unique(
            self._owner, return_index=True, return_inverse=True, return_counts=True
        )
        self._cycles = (~np.isnan(self._facts[_COMPUTE])).nonzero()[0]
        self._grouped = True

    def _solve(self) -> float:
        self.solves += 1
        if not self._grouped or 4 * self._ended > len(self._left):
            self._group()
        route, weight = self._hops
        weight = weight * self._route_counts.take(route)
        hops = (weight > 0).nonzero()[0]
        route, channel, weight = route.take(hops), self._channels.take(hops), weight.take(hops)
        if len(self._cycles):
            rates = self._mean_rates(route, channel, weight)
        else:
            rates = fair_rates(self._capacity[self._in_use], route, channel, weight, self._route_limits)
        self.loads = np.zeros_like(self.loads)
        self.loads[self._in_use] = np.bincount(channel, weight * rates.take(route), len(self._in_use))
        np.maximum(self.peaks, self.loads, out=self.peaks)
        self._rates = rates.take(self._route)
        with np.errstate(divide="ignore"):
            due = self._due = self._left / self._rates
        last = np.fmin.reduce(np.fmax.reduceat(due, self._firsts))
        shortest_s = min((max(self.now - began, least) for began, least in self._spans.values()), default=0)
        return self.now + float(min(last, np.fmin.reduce(due) + STALENESS * shortest_s))

    def _mean_rates(self, route: Ints, channel: Ints, weight: Floats) -> Floats:
        """[route], where a cycle's is its size over the length of its step."""
        cycles = self._route[self._cycles]
        size, compute_s, lead_s = self._facts[np.ix_([_SIZE, _COMPUTE, _LEAD], self._cycles)]
        duty = np.ones(len(self._route_limits))
        duty[cycles] = self._facts[_DUTY, self._cycles]
        for _ in range(20):
            rates = fair_rates(self._capacity[self._in_use], route, channel, weight, self._route_limits, duty)
            sending_s = size / rates[cycles].clip(1 / UNLIMITED)
            step_s = np.maximum(compute_s, lead_s + sending_s)
            before, duty[cycles] = duty[cycles], sending_s / step_s
            if np.abs(duty[cycles] - before).max() <= DUTY_ERROR:
                break
        self._facts[_DUTY, self._cycles] = duty[cycles]
        rates[cycles] *= duty[cycles]
        # What error remains must not overfill a channel.
        loads = np.bincount(channel, weight * rates[route], len(self._in_use))
        excess = np.ones(len(rates))
        np.maximum.at(excess, route, (loads / self._capacity[self._in_use].clip(1 / UNLIMITED))[channel])
        return rates / excess
