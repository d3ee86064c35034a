"""Sparrow++: batch sampling with late binding. docs/rivals.md describes it.

A round is one exchange of messages: probes go out, machines call back, and the scheduler answers. Messages
that can change nothing are counted against the scheduler's capacity, but are not played one by one.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from hire.scheduler.model import Cluster, Group, Pool
from hire.scheduler.policies.baselines.base import Baseline
from hire.scheduler.policies.baselines.machines import PoolChanges
from hire.scheduler.policies.baselines.queue import JobState, QueueEntry

PROBES_PER_TASK = 2
RECHECK_MS = 200
PATIENCE_MS = 10 * RECHECK_MS
ENOUGH_RESERVED = 0.5
EXCHANGE_MS = 3
WINDOW_MS = 20
MESSAGES_PER_PROBE = 3
"""The probe, the call back, and the reply that makes the machine go on."""
MESSAGES_PER_RETRY = 2
"""A reservation that does not fit goes to the back of its queue and calls again, without end."""


def messages_per_window(machines: int) -> int:
    return int((1 + machines / 1000) * 5000 / 28)


@dataclass(eq=False, slots=True)
class _Batch(QueueEntry):
    reserved: set[int] = field(default_factory=set)
    """Machines on which its reservation waits for room."""
    asking: bool = False
    """It is in the queue of those that want probes."""
    watched: bool = False
    """Its next re-check is set."""


class Sparrow(Baseline):
    """Sparrow++: batch sampling with late binding."""

    def on_start(self, cluster: Cluster) -> None:
        super().on_start(cluster)
        self._changes: dict[Pool, PoolChanges] = {
            pool: PoolChanges(pool) for pool in (cluster.servers, cluster.switches)
        }
        self._empty = cluster.emptied()
        self._servers_alike = len(cluster.topology.server_types) == 1
        self._window = self._messages_left = messages_per_window(cluster.servers.size + cluster.switches.size)
        self._asking: deque[_Batch] = deque()
        self._holders: dict[Pool, dict[_Batch, None]] = {pool: {} for pool in self._changes}
        """Those with reservations, in the order in which they began to wait."""
        self._served: set[_Batch] = set()
        """Those that have got tasks in this round."""
        self._answered: set[tuple[Pool, int]] = set()
        """Machines that have got tasks in this round. Their next call belongs to the next."""

    def enqueue(self, group: Group, state: JobState) -> QueueEntry:
        batch = _Batch(group, state, self.queue.now)
        self._ask(batch)
        self.queue.fall_back_after(batch, PATIENCE_MS, every=RECHECK_MS)
        return batch

    def decide(self) -> bool:
        """Calls come before probes, so enough waiting reservations stop all probing."""
        self._served.clear()
        self._answered.clear()
        waiting = self._answer_reservations()
        spare = self._window - MESSAGES_PER_RETRY * waiting
        probing = spare > 0 and self._send_probes()
        if not probing and not self._answered:
            return False
        windows = 0
        if self._messages_left <= 0 < spare:
            windows = -self._messages_left // spare + 1
            self._messages_left += windows * spare
        self.queue.decisions.think_ms = EXCHANGE_MS + windows * WINDOW_MS
        return bool(self._asking or any(self._holders.values()))

    def _ask(self, batch: _Batch) -> None:
        if not batch.asking:
            batch.asking = True
            self._asking.append(batch)

    def _recheck(self, batch: _Batch) -> None:
        batch.watched = False
        batch.reserved = {machine for machine in batch.reserved if self._could_host(batch.group, machine)}
        if len(batch.reserved) < ENOUGH_RESERVED * self.cluster.pool(batch.group).size:
            self._ask(batch)
        else:
            self._watch(batch)

    def _watch(self, batch: _Batch) -> None:
        if not batch.watched:
            batch.watched = True
            now = self.queue.now
            self.queue.timers.set(now + RECHECK_MS - (now - batch.since) % RECHECK_MS, batch, self._recheck)

    def _answer_reservations(self) -> int:
        """Only a machine that has changed can have new room. Returns how many reservations still wait."""
        waiting = 0
        for pool, holders in self._holders.items():
            if not holders:
                continue
            changed = set(self._changes[pool].take())
            in_turn = (
                sorted(holders, key=lambda b: not b.group.job.high_priority)
                if changed or self.cluster.quotas
                else ()
            )
            for batch in in_turn:
                # A task that ends on any machine frees its tenant's quota.
                freed = batch.group.job.has_quota and self.cluster.allowance(batch.group)
                if batch.open and (machines := batch.reserved if freed else changed & batch.reserved):
                    self._call_back(batch, pool, iter(sorted(machines)))
            for batch in [batch for batch in holders if not (batch.open and batch.reserved)]:
                del holders[batch]
            waiting += sum(len(batch.reserved) for batch in holders)
        return waiting

    def _send_probes(self) -> bool:
        """Returns whether there were any."""
        sent = False
        for _ in range(len(self._asking)):
            if self._messages_left <= 0:
                return True
            batch = self._asking.popleft()
            batch.asking = False
            if batch in self._served:
                self._ask(batch)
            elif batch.open:
                self._probe(batch)
                sent = True
        return sent

    def _probe(self, batch: _Batch) -> None:
        pool = self.cluster.pool(batch.group)
        probes = min(PROBES_PER_TASK * batch.group.count, pool.size - len(batch.reserved))
        self._messages_left -= MESSAGES_PER_PROBE * probes
        self._call_back(batch, pool, (m for m in self._sample(pool.size, probes) if m not in batch.reserved))

    def _sample(self, machines: int, probes: int) -> Iterator[int]:
        """Distinct machines, drawn only as they are needed: the first few often take a whole group."""
        moved: dict[int, int] = {}
        for drawn in range(probes):
            pick = drawn + int(self.random.random() * (machines - drawn))
            yield moved.get(pick, pick)
            moved[pick] = moved.get(drawn, drawn)

    def _call_back(self, batch: _Batch, pool: Pool, machines: Iterator[int]) -> None:
        """Each machine in turn takes as many tasks as fit, until none is left."""
        group = batch.group
        tasks: list[int] = []
        unplaced = group.unplaced
        for machine in machines:
            room = 0 if (pool, machine) in self._answered else self.cluster.room_on(group, machine, unplaced)
            if room:
                tasks += [machine] * min(room, unplaced - len(tasks))
                batch.reserved.discard(machine)
                self._answered.add((pool, machine))
                if len(tasks) == unplaced:
                    break
            elif self._could_host(group, machine):
                if machine not in batch.reserved or (pool, machine) in self._answered:
                    self._changes[pool].mark(machine)
                batch.reserved.add(machine)
            else:
                batch.reserved.discard(machine)
        if tasks:
            self._served.add(batch)
            self.queue.place(batch, tasks, reservations=len(batch.reserved))
        if batch.open:
            self._wait(batch, pool)

    def _wait(self, batch: _Batch, pool: Pool) -> None:
        """With no reservation left it probes again at once, unless that is sure to be in vain."""
        self._watch(batch)
        if batch.reserved:
            self._holders[pool][batch] = None
        elif any(self._could_host(batch.group, machine) for machine in range(pool.size)):
            self._ask(batch)

    def _could_host(self, group: Group, machine: int) -> bool:
        """As published, a switch whose service slots are taken counts as one that never could."""
        if group.service is None:
            return (self._servers_alike and not group.constrained) or self._empty.room_on(
                group, machine, 1
            ) > 0
        return machine in group.running or (
            self.cluster.switches.has_slot(group.service, machine) and self._empty.fits_switch(group, machine)
        )


class SparrowTimeout(Sparrow):
    """Sparrow++, taking INC on arrival and falling back on a timer."""

    timeouts = True
