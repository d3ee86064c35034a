"""Fills one server after another, by its own count, and uses every optional attribute of a policy."""

from collections import Counter

import numpy as np

from hire.policies import Decisions, Placement


def fill(problem):
    """Names each server as many times as it has room, and takes that from `free`."""
    group, free = problem
    cpu, mem = group.demand
    machines = []
    for server, (cpu_left, mem_left) in enumerate(free.tolist()):
        tasks = min(cpu_left // cpu, mem_left // mem, group.unplaced - len(machines))
        free[server] -= (tasks * cpu, tasks * mem)
        machines += [server] * tasks
    return np.array(machines, dtype=int)


class Policy:
    shared_per_task = True
    fairness = 0.0

    def __init__(self):
        self.solver = fill
        self.served = Counter()

    def ended(self, tasks):
        group, machines, start, end, finished = tasks
        if finished:
            self.served[group.job.tenant] += len(machines) * (end - start)
        return False

    def terms(self, cluster, group, machine):
        return {"position": int(machine), "tasks": group.count}

    def round(self, cluster, pending, now):
        free = cluster.server_free.copy()
        jobs = sorted(pending, key=lambda job: self.served[job.tenant]) if self.fairness > 0.5 else pending
        placements, switches_taken = [], False
        for group in (group for job in jobs for group in job.groups):
            if group.arrival > now or group.dead or not group.unplaced:
                continue
            if group.undecided:
                if placements:
                    continue
                flavors = group.flavor.composite.flavors
                best = max(flavors, key=lambda flavor: (self.has_room(cluster, flavor), flavor.inc))
                return Decisions(choices=[best], think_ms=1)
            if group.service is None:
                machines = self.solver((group, free))
            elif switches_taken:
                continue
            else:
                machines = cluster.fits(group).nonzero()[0][: group.unplaced]
                switches_taken = len(machines) > 0
            if len(machines):
                placements.append(Placement(group, machines))
        return Decisions(placements=placements, think_ms=2) if placements else Decisions(backoff_ms=1000)

    def has_room(self, cluster, flavor):
        groups = [group for group in flavor.groups if group.service is not None]
        return all(cluster.fits(group).sum() >= group.count for group in groups)
