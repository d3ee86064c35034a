"""From the simulator's jobs to requests, with the flavors and demands that it has drawn for them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hire.common.errors import InputError
from hire.common.types import Json
from hire.common.units import GPU, PERCENT
from hire.scheduler.model import SERVER, Cluster, Exchange, Group, Job
from hire.scheduler.model.traffic import Traffic
from hire.scheduler.requests.compstore import MAX_CONTAINERS, CompStore
from hire.scheduler.requests.parsing import MAX_SWITCHES

_TEMPLATES = {"allreduce": "aggregator", "shuffle": SERVER, "requests": "cache"}
"""For a row that has no service."""
_UNCHARGED = {"containers": 1, "cpu": 0, "mem": "0B"}
"""A reducer that the testbed needs and the simulator has not: a ring's, or DAIET's among the workers."""


@dataclass(frozen=True, eq=False)
class Row:
    """One row of a trace, as the groups that it has become."""

    composite: str
    """The one that holds its tasks. With traffic, that is its workers."""
    flavors: dict[str, list[Group]]
    """The server flavor comes first, and so do each flavor's workers."""

    @property
    def original(self) -> Group:
        return self.flavors[SERVER][0]

    @property
    def service(self) -> str | None:
        return next((name for name in self.flavors if name != SERVER), None)

    @property
    def traffic(self) -> Traffic | None:
        return self.exchange(SERVER).traffic if self.original.exchanges else None

    @property
    def serving(self) -> str:
        """The composite that has the choice of flavor, and any servers of its traffic."""
        return f"{self.composite}-{self.traffic.pattern}" if self.traffic else self.composite

    def exchange(self, flavor: str) -> Exchange:
        return self.flavors[flavor][0].exchanges[0]


def rows_of(job: Job) -> list[Row]:
    rows: list[Row] = []
    seen: set[Group] = set()
    for group in job.groups:
        if group not in seen:
            flavors = {SERVER: group.exchanges[0].groups if group.exchanges else [group]}
            if group.flavor:
                flavors = {flavor.name: flavor.groups for flavor in group.flavor.composite.flavors}
            seen.update(*flavors.values())
            rows.append(Row(f"g{len(rows) + 1}", flavors))
    return rows


class RequestWriter(NamedTuple):
    """Writes rows as a request, with at most so many containers and switches in a composite."""

    compstore: CompStore
    cluster: Cluster
    most_containers: int = MAX_CONTAINERS
    most_switches: int = MAX_SWITCHES

    def request(self, prefix: object, rows: Sequence[Row]) -> Json:
        """The rows are of one job. `prefix` must make the request's name unique."""
        job = rows[0].original.job
        composites: Json = {}
        connections = []
        for row in rows:
            composites |= self._with_traffic(row, row.traffic) if row.traffic else self._without_traffic(row)
            if row.traffic and row.serving in composites:
                connections += [[row.composite, row.serving], [row.serving, row.composite]]
        owners = {row.original: row for row in rows}
        for row in rows:
            linked = (owners[group] for group in row.original.links if group in owners)
            connections += [[row.composite, other.composite] for other in linked]
        return {
            "name": f"{prefix}-{_as_name(job.name)}",
            "tenant": _as_name(f"t-{job.tenant}"),
            "priority": "high" if job.high_priority else "low",
            "composites": composites,
            "connections": connections,
        }

    def template(self, row: Row) -> str:
        """Of its composite `serving`."""
        if row.service is None:
            return _TEMPLATES[row.traffic.pattern] if row.traffic else SERVER
        for name, template in self.compstore.templates.items():
            if row.service in template.implementations:
                return name
        raise InputError(f"no template of the CompStore has the service {row.service}")

    def _without_traffic(self, row: Row) -> Json:
        implementations = {SERVER: self._containers(row.original)}
        if row.service:
            groups = row.flavors[row.service]
            kept = min(sum(group.count for group in groups if not group.on_switches), self.most_containers)
            switches, service = self._switches(groups), self.compstore.services[row.service]
            if service.fan_in and service.shape != "tree":
                kept = min(kept, service.fan_in * switches["switches"])
            implementations[row.service] = switches | {"servers": kept}
        # The rows that it is connected to are not its workers.
        return {row.composite: _composite(self.template(row), implementations) | {"workers": 1}}

    def _with_traffic(self, row: Row, traffic: Traffic) -> Json:
        composites = {row.composite: _composite(SERVER, {SERVER: self._containers(row.original)})}
        servers, template = row.exchange(SERVER).servers, self.template(row)
        if servers or template != SERVER:
            implementations = {SERVER: self._containers(servers) if servers else dict(_UNCHARGED)}
            if traffic.pattern == "allreduce" and not servers:
                implementations[SERVER]["algorithm"] = "ring"
            if row.service:
                implementations[row.service] = self._switches(row.flavors[row.service])
            composites[row.serving] = _composite(template, implementations)
        return composites

    def _containers(self, group: Group) -> Json:
        need = dict(zip(self.cluster.servers.resources, group.need, strict=False))
        return {
            "containers": min(group.count, self.most_containers),
            "cpu": f"{max(need['cpu'], 1)}m",
            "mem": f"{max(need['mem'], 1)}B",
            "gpu": need.get("gpu", 0) / GPU,
            "spread": "none",
        }

    def _switches(self, groups: Sequence[Group]) -> Json:
        on_switches = [group for group in groups if group.on_switches]
        stages, sram, recirculation = on_switches[0].demand
        return {
            "switches": min(sum(group.count for group in on_switches), self.most_switches),
            "rmt-stages": stages,
            "sram": f"{sram}B",
            "recirculation": f"{recirculation / PERCENT}%",
        }


def _composite(template: str, implementations: Json) -> Json:
    return {"template": template, "implementations": implementations}


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text)[:40]
