"""Whether a flavor fits by itself, and if not, what is short, in words."""

import numpy as np

from hire.common.types import Ints, Mask
from hire.common.units import CORE, format_size
from hire.scheduler.model.jobs import Flavor, Group
from hire.scheduler.model.ledger import CPU, MEM, RECIRCULATION, SRAM, STAGES, Cluster


def room(group: Group, cluster: Cluster) -> Ints:
    """[machine of the group's kind]: how many more of its tasks fit."""
    if group.service is None:
        return np.asarray((cluster.server_free // group.demand).min(axis=1))
    return cluster.fits(group).astype(np.int64)


def fits(flavor: Flavor, cluster: Cluster) -> bool:
    return all(room(group, cluster).sum() >= group.unplaced for group in flavor.groups)


def obstacles(group: Group, cluster: Cluster) -> dict[str, Mask]:
    """For a switch group: each thing that can keep a task off a switch, and [switch] whether it does."""
    assert group.service is not None
    service = cluster.services[group.service]
    absent = cluster.service_tasks[group.service] == 0
    short = cluster.charge(group) > cluster.switch_free
    return {
        "ruled out by locality, p4v or a failure": ~np.broadcast_to(
            True if group.allowed is None else group.allowed, absent.shape
        ),
        f"without support for {service}": ~cluster.supports[group.service],
        "short of stages": short[:, STAGES],
        "short of SRAM": short[:, SRAM],
        "short of recirculation": short[:, RECIRCULATION],
        "at the limit of services": absent & (cluster.active_services >= cluster.max_services),
        "at the limit of instances": cluster.instances >= cluster.max_instances,
    }


def shortage(flavor: Flavor, cluster: Cluster) -> str | None:
    """None if the flavor fits."""
    for group in flavor.groups:
        if (space := int(room(group, cluster).sum())) >= group.unplaced:
            continue
        if group.service is None:
            each = f"{group.demand[CPU] / CORE:g} cores and {format_size(group.demand[MEM])}"
            return f"{flavor.name} needs {_some(group.count, 'container')} of {each}, with room for {space}"
        return (
            f"{flavor.name} needs {_some(group.count, 'switch')}, with room on {space}"
            f"{_census(group, cluster)}"
        )
    return None


def _census(group: Group, cluster: Cluster) -> str:
    """Counts each switch under the first thing that rules it out."""
    counted = np.zeros(len(cluster.switch_free), dtype=np.bool_)
    parts = []
    for cause, switches in obstacles(group, cluster).items():
        if count := int((switches & ~counted).sum()):
            parts.append(f"{count} {cause}")
        counted |= switches
    return f" ({', '.join(parts) or f'the cluster has only {len(counted)}'})"


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{'es' if noun.endswith('h') else 's'}"
