"""Plays exchanges step by step, so that a job lasts as long as its computing and its traffic take."""

import heapq
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import count

import numpy as np

from hire.common.types import Floats
from hire.scheduler.model import SERVER, Cluster, Exchange, Flavor, Group
from hire.scheduler.model.flows import Fabric, Flows
from hire.sim.network.fluid import INSTANT_S, Cycle, Fluid
from hire.sim.network.loads import LoadLog
from hire.sim.results.store import Tables
from hire.sim.traces.rows import LATEST_S


@dataclass(eq=False, slots=True)
class _Run:
    """An exchange whose tasks are at work. Times are seconds since the simulation began."""

    exchange: Exchange
    flows: Flows
    averaged: bool
    """Whether one flow stands for all its steps."""
    compute_s: float
    """Of a step, at full speed."""
    first_start: float
    start: float
    """Under this flavor, and on these switches."""
    since: float
    computed_s: float = 0
    """Of the current step, at the time `since`."""
    slowdown: float = 1
    steps_done: float = 0
    sending_since: float | None = None
    """None until the current step's traffic has begun."""
    delivered_at: float = math.inf
    communication_s: float = 0
    timer: int | None = None

    @property
    def lead_s(self) -> float:
        """The computing before a step's traffic begins."""
        return self.compute_s * (1 - self.exchange.traffic.overlap)


class Network:
    """The engine's network. It takes and gives trace times in ms, and is told of no time before the last."""

    def __init__(
        self,
        cluster: Cluster,
        tables: Tables,
        start: int,
        exact_steps: int,
        start_up_s: float = 0,
    ) -> None:
        """An exchange of more than `exact_steps` steps is averaged. Each begins `start_up_s` late."""
        self._cluster, self._tables = cluster, tables
        self._start, self._exact_steps, self._start_up_s = start, exact_steps, start_up_s
        self._fabric = Fabric(cluster.topology)
        self._fluid = Fluid[_Run](self._fabric.capacity)
        self._log = LoadLog(cluster.topology, self._fabric.capacity, tables, start)
        self._runs: dict[Exchange, _Run] = {}
        self._timers: list[tuple[float, int, _Run]] = []
        self._order = count()
        self._finished: dict[Group, None] = {}
        self._suspended: dict[str, _Run] = {}
        """By name: those of the composite that is being moved."""

    def begin(self, group: Group, start: int, duration: Callable[[Group], int | None]) -> bool:
        """Begins the group's exchanges, whose tasks are all placed. Returns whether it has any.

        One whose own tasks finished before its gang had to start again stays finished.
        """
        exchanges = [
            each for each in group.exchanges if each.materialised and all(g.running for g in each.groups)
        ]
        for exchange in exchanges:
            if exchange not in self._runs:
                self._open(exchange, self._seconds(start) + self._start_up_s, duration)
        return bool(exchanges)

    def next_event(self) -> float:
        """When `play` should next be called. It also brings the ledger's `link_loads` up to date."""
        time_s = self._next_event_s()
        self._cluster.link_loads[:] = (self._fluid.loads[:-1] / self._fabric.capacity[:-1]).reshape(-1, 2)
        if self._finished:
            time_s = self._fluid.now
        return math.inf if time_s > LATEST_S else self._start + math.ceil(1000 * time_s - 1e-4)

    def play(self, now: int) -> list[Group]:
        """Returns the groups whose exchanges have all ended."""
        self._advance(now)
        finished, self._finished = list(self._finished), {}
        return finished

    def stop(self, group: Group, now: int) -> None:
        """The group has lost a task, so its exchanges are given up."""
        self._advance(now)
        self._finished.pop(group, None)
        for exchange in group.exchanges:
            if run := self._runs.get(exchange):
                self._close(run, finished=False)

    def suspend(self, flavor: Flavor, now: int) -> float | None:
        """Stops its exchanges for `resume`. Returns the least share of steps done, if any ran."""
        self._advance(now)
        exchanges = dict.fromkeys(exchange for group in flavor.groups for exchange in group.exchanges)
        runs = [self._runs[exchange] for exchange in exchanges if exchange in self._runs]
        for run in runs:
            self._halt(run)
        self._suspended = {run.exchange.name: run for run in runs}
        return min((run.steps_done / run.exchange.traffic.steps for run in runs), default=None)

    def resume(self, flavor: Flavor, start: int, duration: Callable[[Group], int | None]) -> None:
        """The exchanges go on under this flavor. A step that was under way begins again, unless averaged."""
        for exchange in (exchange for group in flavor.groups for exchange in group.exchanges):
            if exchange.materialised and (old := self._suspended.pop(exchange.name, None)):
                run = self._open(exchange, self._seconds(start), duration)
                run.first_start, run.communication_s = old.first_start, old.communication_s
                run.steps_done = old.steps_done if run.averaged else int(old.steps_done)

    def pace(self, group: Group, slowdown: Callable[[Group], float], now: int) -> None:
        """Tasks of the group have changed their pace. A step waits for its slowest worker."""
        self._advance(now)
        for run in filter(None, map(self._runs.get, group.exchanges)):
            self._compute(run)
            run.slowdown = max(map(slowdown, run.exchange.workers))
            if run.averaged and run in self._fluid:
                self._send(run, self._withdraw(run))
            elif self._fluid.now >= run.start:
                self._review(run)

    def reroute(self, broken: Collection[int], now: int) -> None:
        """From now on, exactly these links carry nothing. A flow with no path waits for one."""
        self._advance(now)
        self._fabric.reroute(broken)
        self._cluster.broken_links = frozenset(broken)
        for run in self._runs.values():
            left = self._withdraw(run) if run in self._fluid else None
            flows = self._fabric.flows_of(run.exchange)
            run.flows = flows.joined() if run.averaged else flows
            if left is not None:
                self._send(run, left)

    def close(self, now: int) -> None:
        """The simulation ends."""
        self._advance(now)
        for run in list(self._runs.values()):
            self._close(run, finished=False)
        self._log_loads()

    def _open(self, exchange: Exchange, begins: float, duration: Callable[[Group], int | None]) -> _Run:
        steps, flows = exchange.traffic.steps, self._fabric.flows_of(exchange)
        averaged = steps > self._exact_steps or not len(flows.channel)
        compute_s = (duration(exchange.workers[0]) or 0) / 1000 / steps
        flows = flows.joined() if averaged else flows
        run = self._runs[exchange] = _Run(exchange, flows, averaged, compute_s, begins, begins, begins)
        self._set_timer(run, begins)
        return run

    def _seconds(self, time: int) -> float:
        return (time - self._start) / 1000

    def _service_name(self, exchange: Exchange) -> str:
        position = exchange.switches.service if exchange.switches else None
        return SERVER if position is None else self._cluster.services[position]

    def _next_event_s(self) -> float:
        timers = self._timers
        while timers and timers[0][2].timer != timers[0][1]:
            heapq.heappop(timers)
        if timers and timers[0][0] <= self._fluid.now + INSTANT_S:
            return self._fluid.now
        return min(timers[0][0] if timers else math.inf, self._fluid.next_change())

    def _advance(self, now: int) -> None:
        fluid, end_s = self._fluid, self._seconds(now)
        while (time_s := min(self._next_event_s(), self._log.due_s)) <= end_s + 1e-7:
            self._flow_until(time_s)
        if end_s > fluid.now:
            self._flow_until(end_s)

    def _flow_until(self, time_s: float) -> None:
        for run in self._fluid.advance(time_s):
            self._withdraw(run)
            if run.averaged:
                run.steps_done = run.exchange.traffic.steps
                self._close(run, finished=True)
            else:
                run.delivered_at = time_s + run.flows.delay_s
                self._review(run)
        if time_s >= self._log.due_s:
            self._log_loads()
        while self._timers and self._timers[0][0] <= time_s + INSTANT_S:
            _, timer, run = heapq.heappop(self._timers)
            if timer == run.timer:
                self._review(run)

    def _log_loads(self) -> None:
        self._log.write(self._fluid.now, self._fluid.take_carried(), self._fluid.peaks)
        self._fluid.peaks = self._fluid.loads.copy()

    def _set_timer(self, run: _Run, time_s: float) -> None:
        run.timer = next(self._order)
        heapq.heappush(self._timers, (time_s, run.timer, run))

    def _compute(self, run: _Run) -> None:
        if self._fluid.now > run.since:
            run.computed_s += (self._fluid.now - run.since) / run.slowdown
            run.since = self._fluid.now

    def _review(self, run: _Run) -> None:
        """Begin its traffic or its next step if that is due, or else set its timer."""
        now, traffic = self._fluid.now, run.exchange.traffic
        run.timer = None
        if run.averaged:
            self._send(run, run.flows.sizes * (traffic.steps - run.steps_done))
            return
        self._compute(run)
        if run.sending_since is None:
            due = now + (run.lead_s - run.computed_s) * run.slowdown
        else:
            due = max(run.delivered_at, now + (run.compute_s - run.computed_s) * run.slowdown)
        if due > now + INSTANT_S + 4 * math.ulp(now):
            if due < math.inf:
                self._set_timer(run, due)
        elif run.sending_since is None:
            run.sending_since = now
            self._send(run, run.flows.sizes)
        else:
            run.communication_s += run.delivered_at - run.sending_since
            run.steps_done += 1
            run.computed_s, run.sending_since, run.delivered_at = 0, None, math.inf
            if run.steps_done == traffic.steps:
                self._close(run, finished=True)
            else:
                self._review(run)

    def _send(self, run: _Run, left: Floats) -> None:
        cycle = Cycle(run.compute_s * run.slowdown, run.lead_s * run.slowdown + run.flows.delay_s)
        self._fluid.add(run, run.flows, left, cycle if run.averaged else None)

    def _withdraw(self, run: _Run) -> Floats:
        """Returns [flow] the bytes that were left."""
        left, sending_s = self._fluid.remove(run)
        if run.averaged:
            done = run.exchange.traffic.steps - float(np.nan_to_num(left[0]) / run.flows.sizes[0])
            run.communication_s += sending_s + (done - run.steps_done) * run.flows.delay_s
            run.steps_done = done
        return left

    def _halt(self, run: _Run) -> None:
        if run in self._fluid:
            self._withdraw(run)
        if run.sending_since is not None:
            run.communication_s += min(self._fluid.now, run.delivered_at) - run.sending_since
        run.timer = None
        del self._runs[run.exchange]

    def _close(self, run: _Run, finished: bool) -> None:
        exchange, now = run.exchange, self._fluid.now
        self._halt(run)
        for group in exchange.groups if finished else ():
            if not any(other in self._runs for other in group.exchanges):
                self._finished[group] = None
        traffic, job = exchange.traffic, exchange.workers[0].job
        row = (
            *(job.name, exchange.name, traffic.pattern, self._service_name(exchange), job.arrival),
            self._start + 1000 * run.first_start,
            self._start + 1000 * now if finished else None,
            int(run.steps_done),
            1000 * run.compute_s * int(run.steps_done),
            1000 * run.communication_s,
            run.averaged,
        )
        self._tables.add("traffic", row)
