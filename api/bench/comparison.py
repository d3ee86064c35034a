"""Measuring each flavor of a plan in turn, on one cluster."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from hire.bench.plans import REQUEST, Plan
from hire.bench.runner import Measurement, measure
from hire.cluster import LiveCluster
from hire.common.errors import HireError
from hire.common.types import Json
from hire.common.units import significant
from hire.topologies.graph import Topology


class Comparison(NamedTuple):
    inc: Measurement
    on_servers: list[Measurement]

    @property
    def server(self) -> Measurement:
        """The server flavor with the highest throughput."""
        return max(self.on_servers, key=lambda measured: measured.throughput)

    @property
    def speedup(self) -> float:
        return self.inc.throughput / self.server.throughput

    def as_json(self) -> Json:
        def figures(measured: Measurement) -> Json:
            return {
                key: significant(value, 5) if isinstance(value, float) else value
                for key, value in measured._asdict().items()
            }

        return {
            "inc": figures(self.inc),
            "server": figures(self.server),
            "speedup": significant(self.speedup, 5),
            "server_flavors": list(map(figures, self.on_servers)),
        }


def measure_flavor(
    cluster: LiveCluster, topology: Topology, plan: Plan, flavor: str, request: Json
) -> Measurement:
    placed = cluster.submit(request, wait=60)
    if not placed["live"]:
        raise HireError(f"{flavor} is {placed['state']}: {placed['reason']}")
    clients, measured = placed["composites"]["clients"], placed["composites"]["measured"]
    if flavor == plan.service != measured["implementation"]:
        raise HireError(f"{flavor} got no switches: {measured['reason']}")
    result = measure(cluster.testbed, topology, flavor, clients["servers"], plan.orders)
    cluster.cancel(REQUEST)
    return result


def compare(
    cluster: LiveCluster,
    topology: Topology,
    plan: Plan,
    requests: Mapping[str, Json],
    announce: Callable[[str], object] = lambda flavor: None,
) -> Comparison:
    """`requests` are the plan's. `announce` hears of each flavor before it runs."""
    results = []
    for flavor, request in requests.items():
        announce(flavor)
        results.append(measure_flavor(cluster, topology, plan, flavor, request))
    return Comparison(results[0], results[1:])
