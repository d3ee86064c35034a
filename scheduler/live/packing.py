"""Whether all the composites of a job fit at once, and one way in which they do.

A policy places task by task and can corner itself. This is the live layer's check on it: first fit where
that succeeds, and otherwise an exact search.
"""

from collections import defaultdict
from typing import Any, Literal

import numpy as np

from hire.scheduler.framework.policy import Placement
from hire.scheduler.live.shortage import fits, room
from hire.scheduler.model.jobs import Flavor, Group, Job
from hire.scheduler.model.ledger import SRAM, Cluster

SEARCH_EFFORT = 2.0
"""In CP-SAT's deterministic seconds, so that the answer is the same on every machine."""
SEARCH_VARIABLES = 50_000


def pack(job: Job, cluster: Cluster) -> list[Placement] | Literal["impossible", "unknown"]:
    """The job must have nothing placed. It and the cluster are left as they were."""
    choices = [[flavor for flavor in c.flavors if fits(flavor, cluster)] for c in job.composites]
    if not all(choices):
        return "impossible"
    for inc_first in (True, False):
        if placements := _first_fit(choices, cluster, inc_first):
            return placements
    return _search(choices, cluster)


def _first_fit(choices: list[list[Flavor]], cluster: Cluster, inc_first: bool) -> list[Placement]:
    placements: list[Placement] = []
    try:
        for flavors in sorted(choices, key=len):
            preferred = sorted(flavors, key=lambda flavor: flavor.inc != inc_first)
            flavor = next((flavor for flavor in preferred if fits(flavor, cluster)), None)
            if flavor is None:
                return []
            for group in flavor.groups:
                filled = np.minimum(room(group, cluster), group.count).cumsum()
                machines = np.searchsorted(filled, np.arange(group.count), side="right")
                cluster.claim(group, machines)
                placements.append(Placement(group, machines))
        return placements
    finally:
        for group, _ in placements:
            cluster.release_all(group)
            group.started = 0


def _search(
    choices: list[list[Flavor]], cluster: Cluster
) -> list[Placement] | Literal["impossible", "unknown"]:
    # Slow to load, and few requests come this far.
    from ortools.sat.python import cp_model

    rooms = {group: room(group, cluster) for flavors in choices for f in flavors for group in f.groups}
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
            (on_server if group.service is None else on_switch)[machine][group] = count
    for server, counts in on_server.items():
        for resource, free in enumerate(cluster.server_free[server].tolist()):
            model.add(sum(group.demand[resource] * count for group, count in counts.items()) <= free)
    for switch, counts in on_switch.items():
        _limit_switch(model, cluster, switch, counts)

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


def _limit_switch(model: Any, cluster: Cluster, switch: int, counts: dict[Group, Any]) -> None:
    """The ledger's rules for one switch. `counts` says, for each group, whether it has a task there."""
    opened = {
        group.service: model.new_bool_var("")
        for group in counts
        if group.service is not None and not cluster.service_tasks[group.service, switch]
    }
    for group, count in counts.items():
        if group.service in opened:
            model.add(count <= opened[group.service])
    model.add(sum(counts.values()) <= int(cluster.max_instances[switch] - cluster.instances[switch]))
    model.add(sum(opened.values()) <= int(cluster.max_services[switch] - cluster.active_services[switch]))
    terms = [(group.demand, count) for group, count in counts.items()]
    terms += [(cluster.shared[service].tolist(), count) for service, count in opened.items()]
    for resource, free in enumerate(cluster.switch_free[switch].tolist()):
        unit = int(cluster.page_size[switch]) if resource == SRAM else 1
        model.add(sum(-(-demand[resource] // unit) * count for demand, count in terms) <= free // unit)
