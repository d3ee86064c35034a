"""Where a group's tasks fit: resources, filters, spread and quotas, for the ledger and its drafts alike."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from operator import sub
from typing import Any, TypeVar

import numpy as np

from hire.common.errors import HireError
from hire.common.types import Ints, Mask
from hire.common.units import counted
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.pools import CPU, FEW, Pool, ServerPool, SwitchPool, column
from hire.scheduler.model.quotas import Quotas
from hire.topologies.graph import Topology

Room = TypeVar("Room", Ints, Mask)
UNLIMITED = 2**31
MANY_TASKS = 100
"""From so many on, NumPy counts them faster than Python."""
OVER_QUOTA = "ruled out by the tenant's quota"
_SHORT_OF = {
    "cpu": "short of CPU",
    "mem": "short of memory",
    "gpu": "short of GPUs",
    "sram": "short of SRAM",
    "instances": "at the limit of instances",
    "slots": "at the limit of services",
}


class OverdrawnError(HireError, RuntimeError):
    """A policy placed a task where it does not fit, or a task that does not run was released."""


def tasks_that_fit(available: Any, need: Any, most: int = UNLIMITED) -> Any:
    """How many tasks of `need` [resource] fit into `available` [resource, ...].

    This is the one place where a demand is compared with what is free. `available` is one machine's
    numbers, for a count up to `most`, or an array. With `most` 1, that gives a mask and `need` may be many.
    """
    if type(available) is not np.ndarray:
        for free, amount in zip(available, need):  # noqa: B905 (a keyword argument makes it much slower)
            if free < amount * most:
                most = max(free // amount, 0) if amount else 0
        return most
    if most == 1:
        return np.logical_and.reduce(available >= (column(need) if type(need) is tuple else need))
    counts = [available[resource] // amount for resource, amount in enumerate(need) if amount]
    return reduce(np.minimum, counts) if counts else np.full(available.shape[1:], most)


class Feasibility:
    """Answers where tasks fit. A result [machine] is over the machines of the group's kind."""

    topology: Topology
    services: tuple[str, ...]
    servers: ServerPool
    switches: SwitchPool
    quotas: Quotas | None

    def pool(self, group: Group) -> Pool:
        return self.switches if group.on_switches else self.servers

    def tasks_of(self, group: Group) -> Mapping[int, int]:
        """By machine."""
        return group.running

    def unplaced(self, group: Group) -> int:
        return group.count - group.started

    def allowance(self, group: Group) -> int:
        """How many more of its tasks its tenant's quota allows. A switch group gets all of them or none."""
        if self.quotas is None:
            return UNLIMITED
        left = self.quotas.left(group.job.tenant, self.pool(group))
        needed = [at for at in left if any(group.need[at : at + 1])]
        most: int = tasks_that_fit([left[at] for at in needed], [group.need[at] for at in needed])
        return 0 if group.on_switches and most < self.unplaced(group) else most

    def over_quota(self, groups: Collection[Group], leaving: Collection[Group] = ()) -> str | None:
        """Why their tenant may not start the groups' unplaced tasks, in a sentence. None if it may.

        For a move, all their tasks count, in place of the running ones of `leaving`.
        """
        if self.quotas is None or not groups:
            return None
        first = next(iter(groups))
        changes = [(group, group.count if leaving else self.unplaced(group)) for group in groups]
        changes += [(group, -sum(group.running.values())) for group in leaving]
        for pool in (self.switches, self.servers):
            tasks = [change for change in changes if self.pool(change[0]) is pool]
            if excess := self.quotas.excess(first.job.tenant, pool, tasks):
                if all(group.flavor is first.flavor for group in groups) and first.flavor:
                    return f"{first.flavor.name if first.flavor.inc else 'the server flavor'} needs {excess}"
                return f"{first.name if len(groups) == 1 else 'it'} needs {excess}"
        return None

    def fits(self, group: Group) -> Mask:
        """[machine]: whether one more task fits."""
        fits: Mask = tasks_that_fit(self.pool(group).available(group), group.need, 1)
        return self._filtered(group, fits)

    def room(self, group: Group, free: Ints | None = None) -> Ints:
        """[machine]: how many more tasks each could take. `free` [resource, server] replaces what is free."""
        if group.on_switches:
            return self.fits(group).astype(np.int64)
        room: Ints = tasks_that_fit(self.servers.free if free is None else np.maximum(free, 0), group.need)
        return self._filtered(group, room)

    def room_on(self, group: Group, machine: int, most: int = UNLIMITED) -> int:
        """`room`, for one machine and up to `most`."""
        if group.allowed is not None and not group.allowed[machine]:
            return 0
        if self.quotas and not (most := min(most, self.allowance(group))):
            return 0
        if group.on_switches:
            return int(
                machine not in self.tasks_of(group)
                and tasks_that_fit(self.switches.available_on(group, machine), group.need, 1)
            )
        most = min(most, self._spread_room(group).item(machine)) if group.spread else most
        room: int = tasks_that_fit(self.servers.available_on(group, machine), group.need, most)
        return room

    def fits_switch(self, group: Group, switch: int) -> bool:
        return self.room_on(group, switch) > 0

    def switches_fit(self, groups: Sequence[Group]) -> Mask:
        """[group, switch]: `fits`, for many switch groups at once."""
        available = self.switches.by_service.take([group.service or 0 for group in groups], axis=1)
        demands = np.array([amount for group in groups for amount in group.demand]).reshape(len(groups), -1)
        fits: Mask = tasks_that_fit(available, demands.T[:, :, None], 1)
        for row, group in enumerate(groups):
            if group.allowed is not None or self.tasks_of(group) or self.quotas:
                self._filtered(group, fits[row])
        return fits

    def first_fit(self, group: Group, order: Ints | None = None, room: Ints | None = None) -> Ints:
        """A machine for as many unplaced tasks as fit together, filling the machines of `order` in turn."""
        room, tasks = self.room(group) if room is None else room, self.unplaced(group)
        if self.quotas:
            tasks = min(tasks, self.allowance(group))
        machines = room.nonzero()[0] if order is None else order
        if group.spread:
            return self.within_rules(group, machines.repeat(room[machines]))[:tasks]
        return fill(machines, room, tasks)

    def holds(self, group: Group) -> bool:
        """Whether all its unplaced tasks fit together."""
        tasks = self.unplaced(group)
        if self.quotas and self.allowance(group) < tasks:
            return False
        # Mostly one server will do, which is quicker to find out.
        if (
            not group.on_switches
            and self.room_on(group, int(self.servers.free[CPU].argmax()), tasks) == tasks
        ):
            return True
        return bool((len(self.first_fit(group)) if group.spread else self.room(group).sum()) >= tasks)

    def within_rules(self, group: Group, servers: Ints) -> Ints:
        """Those of the tasks, taken in order, that a server group's filters and spread allow."""
        if group.allowed is not None:
            servers = servers[group.allowed[servers]]
        if group.spread is None:
            return servers
        racks, kept = self.topology.racks.tolist(), []
        on_server = Counter(self.tasks_of(group))
        in_rack = Counter(racks[server] for server in on_server.elements())
        for server in servers.tolist():
            if on_server[server] < group.spread.per_server and in_rack[racks[server]] < group.spread.per_rack:
                on_server[server] += 1
                in_rack[racks[server]] += 1
                kept.append(server)
        return np.array(kept, dtype=np.int64)

    def obstacles(self, group: Group) -> dict[str, Mask]:
        """Each thing that can keep a task off a machine, and [machine] whether it does."""
        pool = self.pool(group)
        causes = {cause: ~allowed for cause, allowed in group.filters}
        if group.service is not None:
            causes[f"without support for {self.services[group.service]}"] = ~self.switches.supports[
                group.service
            ]
        if group.spread:
            causes["ruled out by spread"] = self._spread_room(group) <= 0
        short = {
            _SHORT_OF.get(name, f"short of {name}"): ~tasks_that_fit(available[None], (amount,), 1)
            for name, available, amount in zip(
                pool.resources, pool.available(group), group.need, strict=False
            )
        }
        if group.service is not None:
            short[_SHORT_OF["slots"]] &= self.switches.supports[group.service]
        if not self.allowance(group):
            causes[OVER_QUOTA] = np.ones(pool.size, dtype=np.bool_)
        return causes | short

    def why_not(self, group: Group) -> str | None:
        """Why its unplaced tasks do not all fit, in a sentence. None if they do."""
        if self.holds(group):
            return None
        if excess := self.over_quota([group]):
            return excess
        pool, space = self.pool(group), len(self.first_fit(group))
        uncounted, census = np.ones(pool.size, dtype=np.bool_), []
        for cause, machines in self.obstacles(group).items():
            if count := int((machines & uncounted).sum()):
                census.append(f"{count} {cause}")
            uncounted &= ~machines
        if group.on_switches:
            wanted = f"{counted(self.unplaced(group), 'switch')}, with room on {space}"
            census = census or [f"the cluster has only {pool.size}"]
        else:
            each = pool.describe(group.need, group)
            wanted = f"{counted(self.unplaced(group), 'container')} of {each}, with room for {space}"
            if spread := group.spread:
                census.append(f"at most {spread.per_server} on a server")
                census += [f"{spread.per_rack} in a rack"] * (spread.per_rack < group.count)
        name = group.flavor.name if group.flavor else group.name
        return f"{name} needs {wanted}" + (f" ({', '.join(census)})" if census else "")

    def _check_count(self, group: Group, tasks: int) -> None:
        if tasks > (left := self.unplaced(group)):
            raise OverdrawnError(f"job {group.job.name}: {group.name} has only {left} tasks left to place")

    def _check_quota(self, group: Group, tasks: int) -> None:
        if tasks > self.allowance(group):
            assert self.quotas
            counted_tasks = max(tasks, self.unplaced(group)) if group.on_switches else tasks
            excess = self.quotas.excess(group.job.tenant, self.pool(group), [(group, counted_tasks)])
            raise OverdrawnError(f"job {group.job.name}: the policy gave {group.name} {excess}")

    def _checked(self, group: Group, machines: Ints) -> Mapping[int, int]:
        """The tasks by machine. Raises unless all of them fit."""
        self._check_quota(group, len(machines))
        tasks, pool = count_each(machines), self.pool(group)
        if len(tasks) > FEW and not group.on_switches and 0 <= min(tasks) <= max(tasks) < pool.size:
            doubtful = machines[self.room(group)[machines] < np.bincount(machines)[machines]].tolist()
        else:
            doubtful = tasks
        for machine in doubtful:
            if not 0 <= machine < pool.size:
                raise OverdrawnError(f"job {group.job.name}: there is no {pool.kind} number {machine}")
            if self.room_on(group, machine, tasks[machine]) < tasks[machine]:
                raise self._overdraft(group, machine, tasks[machine])
        if group.spread and len(self.within_rules(group, machines)) < len(machines):
            raise OverdrawnError(f"job {group.job.name}: {group.name} has too many tasks in one rack")
        return tasks

    def _overdraft(self, group: Group, machine: int, tasks: int) -> OverdrawnError:
        pool = self.pool(group)
        need = (
            self.switches.charge(group, np.array([machine]))[:, 0].tolist()
            if group.on_switches
            else group.need
        )
        causes = [cause for cause, machines in self.obstacles(group).items() if machines[machine]]
        if (group.on_switches and not causes) or (group.spread and tasks > group.spread.per_server):
            causes.append("not to hold so many tasks of one group")
        return OverdrawnError(
            f"job {group.job.name}: the policy put {counted(tasks, 'task')} of {group.name} on {pool.kind}"
            f" {pool.names[machine]}; a task needs {pool.describe(need, group)}, and"
            f" {pool.describe(pool.free[:, machine].tolist(), group)} were free"
            + (f" (it is {', '.join(causes)})" if causes else "")
        )

    def _filtered(self, group: Group, room: Room) -> Room:
        """`room` [machine], a count or a mask, cut down in place to what filters, spread and quota allow."""
        if self.quotas and (allowance := self.allowance(group)) < UNLIMITED:
            room[:] = np.minimum(room, allowance)
        if group.allowed is not None:
            room *= group.allowed
        if group.spread:
            room[:] = np.minimum(room, self._spread_room(group))
        elif group.on_switches:
            for switch in self.tasks_of(group):
                room[switch] = 0
        return room

    def _spread_room(self, group: Group) -> Ints:
        """[server]: how many more tasks its spread allows there."""
        assert group.spread
        racks, held = self.topology.racks, self.tasks_of(group)
        tasks = np.zeros(len(racks), dtype=np.int64)
        tasks[list(held)] = list(held.values())
        in_rack = np.bincount(racks, tasks).astype(np.int64)[racks]
        return np.asarray(
            np.minimum(group.spread.per_server - tasks, group.spread.per_rack - in_rack).clip(0)
        )


def fill(machines: Ints, room: Ints, tasks: int) -> Ints:
    """A machine for each task, filling `machines` in turn up to their `room` [machine]."""
    if len(machines) and room.item(machines.item(0)) >= tasks:
        return machines[:1].repeat(tasks)
    room = room.take(machines)
    reached = room.cumsum()
    if (last := int(reached.searchsorted(tasks))) < len(room):
        room[last] -= reached[last] - tasks
    return machines[: last + 1].repeat(room[: last + 1])


def count_each(machines: Ints) -> dict[int, int]:
    """Tasks by machine, in the order of first mention."""
    if len(machines) == 1:
        return {machines.item(): 1}
    if len(machines) > MANY_TASKS and machines.item(0) == machines.item(1):
        # Like as not, each machine's tasks stand together.
        bounds = [0, *((machines[1:] != machines[:-1]).nonzero()[0] + 1).tolist()]
        counts = map(sub, [*bounds[1:], len(machines)], bounds)
        if len(tasks := dict(zip(machines.take(bounds).tolist(), counts, strict=True))) == len(bounds):
            return tasks
    listed = machines.tolist()
    tasks = dict.fromkeys(listed, 1)
    if len(tasks) == len(listed):
        return tasks
    if len(tasks) == 1:
        return {listed[0]: len(listed)}
    return {machine: listed.count(machine) for machine in tasks} if len(tasks) <= 3 else Counter(listed)
