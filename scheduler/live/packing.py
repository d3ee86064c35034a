"""Whether all the composites of a job fit at once, and one way in which they do.

A policy places task by task and can corner itself. This is the live layer's check on it: first fit where
that succeeds, and otherwise an exact search.
"""

from collections import defaultdict
from itertools import groupby
from typing import Any, Literal

import numpy as np

from hire.scheduler.model.decisions import Placement
from hire.scheduler.model.exact import limit_switch
from hire.scheduler.model.jobs import Flavor, Group, Job
from hire.scheduler.model.ledger import Cluster

SEARCH_EFFORT = 2.0
"""In CP-SAT's deterministic seconds, so that the answer is the same on every machine."""
SEARCH_VARIABLES = 50_000

Packing = list[Placement] | Literal["impossible", "unknown"]


def pack(job: Job, cluster: Cluster) -> Packing:
    """The job must have nothing placed. It and the cluster are left as they were."""
    choices = [
        [flavor for flavor in c.flavors if all(map(cluster.holds, flavor.groups))] for c in job.composites
    ]
    if not all(choices):
        return "impossible"
    for inc_first in (True, False):
        if placements := _first_fit(choices, cluster, inc_first):
            return placements
    return _search(choices, cluster)


def _first_fit(choices: list[list[Flavor]], cluster: Cluster, inc_first: bool) -> list[Placement]:
    draft = cluster.draft()
    for flavors in sorted(choices, key=len):
        if not any(map(draft.assume_whole, sorted(flavors, key=lambda flavor: flavor.inc != inc_first))):
            return []
    return draft.placements


def _search(choices: list[list[Flavor]], cluster: Cluster) -> Packing:
    # Slow to load, and few requests come this far.
    from ortools.sat.python import cp_model

    rooms = {group: cluster.room(group) for flavors in choices for f in flavors for group in f.groups}
    if sum(np.count_nonzero(space) for space in rooms.values()) > SEARCH_VARIABLES:
        return "unknown"
    model = cp_model.CpModel()
    tasks = {
        group: {m: model.new_int_var(0, int(space[m]), "") for m in np.flatnonzero(space).tolist()}
        for group, space in rooms.items()
    }
    for flavors in choices:
        chosen = [model.new_bool_var("") for _ in flavors]
        model.add_exactly_one(chosen)
        for flavor, taken in zip(flavors, chosen, strict=True):
            for group in flavor.groups:
                model.add(sum(tasks[group].values()) == group.count * taken)

    on_server: dict[int, dict[Group, Any]] = defaultdict(dict)
    on_switch: dict[int, dict[Group, Any]] = defaultdict(dict)
    for group, machines in tasks.items():
        for machine, count in machines.items():
            (on_switch if group.on_switches else on_server)[machine][group] = count
        if group.spread:
            for _, servers in groupby(
                sorted(machines, key=cluster.topology.racks.item), cluster.topology.racks.item
            ):
                model.add(sum(machines[server] for server in servers) <= group.spread.per_rack)
    for server, counts in on_server.items():
        for resource, free in enumerate(cluster.servers.free[:, server].tolist()):
            model.add(
                sum(g.need[resource] * count for g, count in counts.items() if resource < len(g.need)) <= free
            )
    for switch, counts in on_switch.items():
        limit_switch(
            model, cluster.switches, switch, [(g.service, g.demand, count) for g, count in counts.items()]
        )
    for pool in (cluster.servers, cluster.switches) if cluster.quotas else ():
        assert cluster.quotas
        for at, left in cluster.quotas.left(choices[0][0].groups[0].job.tenant, pool).items():
            takers = [g for g in tasks if cluster.pool(g) is pool and at < len(g.need)]
            model.add(sum(g.need[at] * count for g in takers for count in tasks[g].values()) <= max(left, 0))

    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = SEARCH_EFFORT
    solver.parameters.catch_sigint_signal = False
    status = solver.solve(model)
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return "impossible" if status == cp_model.INFEASIBLE else "unknown"
    found = (
        Placement(group, np.repeat(list(machines), [solver.value(count) for count in machines.values()]))
        for group, machines in tasks.items()
    )
    return [placement for placement in found if len(placement.machines)]
