"""`flow-time`: jobs bid for servers by how little work they have left. docs/flow-time.md describes it."""

import math
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from hire.scheduler.framework.policy import Decisions, Ended, Placement
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.plugins.fair_share import take_turns
from hire.scheduler.plugins.fairness import DEFAULT_FAIRNESS
from hire.scheduler.plugins.flow_time_tuning import Tuning
from hire.scheduler.plugins.locality import Layout
from hire.scheduler.plugins.ordering import Order, copy_bid, order_of
from hire.scheduler.plugins.price_placement import Market, Prices
from hire.scheduler.plugins.running import Running
from hire.scheduler.plugins.sale import Sale, Want
from hire.scheduler.plugins.speculation import Stragglers
from hire.scheduler.plugins.switches import Switches
from hire.scheduler.policies.hire.policy import LONG_BACKOFF_MS, think_ms

REPRICE = 0.02
"""Prices fall even while nothing happens, so they are looked at again after so many mean run times."""


class FlowTime:
    def __init__(self, tuning: Tuning | None = None) -> None:
        self.fairness = DEFAULT_FAIRNESS
        self._tuning = tuning or Tuning()
        self._auction: _Auction | None = None

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        if self._auction is None or self._auction.cluster is not cluster:
            self._auction = _Auction(cluster, self._tuning)
        return self._auction.round(pending, now, self.fairness)

    def ended(self, tasks: Ended) -> bool:
        return self._auction is not None and self._auction.ended(tasks)


class _Auction:
    """What the policy knows of one cluster."""

    def __init__(self, cluster: Cluster, tuning: Tuning) -> None:
        self.cluster = cluster
        self._tuning = tuning
        self._layout = Layout(cluster.topology)
        self._switches = Switches(cluster, self._layout)
        self._running = Running(cluster)
        self._prices = Prices(cluster, tuning)
        self._stragglers = Stragglers(self._running, len(cluster.server_free), tuning)
        self._orders: dict[Job, Order] = {}
        self._wake_at: int | None = None
        self._stirred_at = 0
        """When a task last started or ended."""

    def round(self, pending: Collection[Job], now: int, fairness: float) -> Decisions:
        decisions = Decisions()
        self._running.catch_up()
        self._prices.advance(now, self._running.run_times.mean_ms)
        self._take_orders(pending, now, fairness, decisions)
        wants = self._wants(now)
        # A server that is held for tasks that never end would stay idle for ever.
        may_hold = now - self._stirred_at < self._tuning.patience * self._running.run_times.mean_ms
        market = Market(self.cluster, self._prices, self._stragglers.shunned(now), may_hold)
        sale = Sale(market, self._running, self._layout)
        equal_share = len(self.cluster.server_free) / max(len(wants.keys() | self._running.held), 1)
        take_turns(wants, self._running.held, equal_share, fairness * self._tuning.tenant_bits, sale.serve)
        self._conclude(decisions, sale, now)
        if decisions.placements:
            self._stirred_at = now
        return decisions

    def ended(self, tasks: Ended) -> bool:
        """It wants a round if that has shown a task to be late, or about to be, before its timer."""
        self._stirred_at = tasks.end
        if order := self._orders.get(tasks.group.job):
            order.stale_at = tasks.end
        track = self._running.ended(tasks)
        if not track or not tasks.finished:
            return False
        self._stragglers.finished(track, tasks)
        due = self._stragglers.next_due
        return due is not None and due < (math.inf if self._wake_at is None else self._wake_at)

    def _take_orders(self, pending: Collection[Job], now: int, fairness: float, decisions: Decisions) -> None:
        """Bring the orders up to date, which settles flavors and switches on the way."""
        known = self._orders
        stale: dict[Job, list[Group]] = {
            job: [] for job in pending if job not in known or known[job].stale_at <= now
        }
        verdicts = self._switches.judge(stale, now)
        decisions.choices = verdicts.choices
        for booking in verdicts.bookings:
            decisions.placements.append(Placement(booking.group, booking.switches))
            self._running.homes.setdefault(booking.group.job, booking.rack)
        for group in verdicts.server_groups:
            stale[group.job].append(group)
        for job, groups in stale.items():
            order = order_of(job, groups, self._running, self._tuning, fairness, now)
            if job in verdicts.claimants:
                order.stale_at = now
            if job not in known and groups:
                self._prices.note(order.bid, groups)
            known[job] = order
        if len(known) > len(pending):
            self._orders = {job: known[job] for job in pending}

    def _wants(self, now: int) -> dict[str, list[tuple[float, Want]]]:
        """By tenant, each with its bid. Copies bid no more than what else their job has waiting."""
        wants: dict[str, list[tuple[float, Want]]] = defaultdict(list)
        for job, order in self._orders.items():
            wants[job.tenant] += (order.bid, order), *order.probes
        for wave in self._stragglers.worth_copying(now):
            job = wave.track.group.job
            bid = copy_bid(wave.track.group, len(wave.servers), self._running, now)
            wants[job.tenant].append((min(bid, self._orders[job].bid) if job in self._orders else bid, wave))
        return wants

    def _conclude(self, decisions: Decisions, sale: Sale, now: int) -> None:
        decisions.copies = sale.copies
        decisions.placements += [
            Placement(group, np.array(servers)) for group, servers in sale.bought.items()
        ]
        tasks = len(sale.copies) + sum(len(machines) for _, machines in decisions.placements)
        decisions.think_ms = think_ms(tasks, len(self.cluster.server_free) + len(self.cluster.switch_free))
        start = now + decisions.think_ms
        for group, servers in sale.bought.items():
            self._stragglers.watch(self._running.started(group, servers, start), start)
            self._orders[group.job].stale_at = now
        reprice_ms = math.ceil(REPRICE * self._running.run_times.mean_ms)
        decisions.backoff_ms = reprice_ms if self._prices.in_force else LONG_BACKOFF_MS
        decisions.wake_at = self._wake_at = self._stragglers.next_due
