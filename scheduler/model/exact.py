"""A switch's resources as constraints of a CP-SAT model, for the exact searches."""

from collections.abc import Sequence
from typing import Any

from hire.scheduler.model.pools import INSTANCES, SLOTS, SRAM, SwitchPool


def limit_switch(
    model: Any, pool: SwitchPool, switch: int, tasks: Sequence[tuple[Any, tuple[int, ...], Any]]
) -> None:
    """`tasks` are each a service, a demand, and the model's count of such tasks on the switch."""
    free = pool.free[:, switch].tolist()
    opened = {
        service: model.new_bool_var("") for service, _, _ in tasks if not pool.service_tasks[service, switch]
    }
    for service, _, count in tasks:
        if service in opened:
            model.add(count == 0).only_enforce_if(~opened[service])
    model.add(sum(count for _, _, count in tasks) <= free[INSTANCES])
    model.add(sum(opened.values()) <= free[SLOTS])
    charges = [(demand, count) for _, demand, count in tasks]
    charges += [(pool.shared[service].tolist(), count) for service, count in opened.items()]
    for resource in range(INSTANCES):
        unit = pool.page_size.item(switch) if resource == SRAM else 1
        model.add(
            sum(-(-demand[resource] // unit) * count for demand, count in charges) <= free[resource] // unit
        )
