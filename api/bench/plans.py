"""What is measured for each service: its load, its hosts and links, and the flavors that are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import ceil

from hire.bench.links import slowed
from hire.bench.loads import (
    Allreduce,
    CacheReads,
    Calls,
    Counters,
    Load,
    Locks,
    MostlyReads,
    MostlyWrites,
    Orders,
    WordCount,
)
from hire.common.errors import InputError
from hire.common.types import Json
from hire.common.units import PERCENT, format_size
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request
from hire.topologies.graph import Topology
from hire.topologies.speeds import Shaping

REQUEST = "bench"
LONGEST_S = 600
"""A load that would keep the servers' links busy for longer is refused."""


@dataclass(frozen=True)
class Plan:
    """One benchmark. Clients take the first hosts of a topology and servers the last, one to a host."""

    service: str
    template: str
    load: type[Load]
    servers: int
    parameters: Mapping[str, object] = field(default_factory=dict)
    """The service's, as in a request."""
    size: int = 0
    keys: int = 0
    """0, as for `size`, if the load has no use for it."""
    leaves: int = 1
    spines: int = 1
    bandwidth: str | None = "500kbit"
    """So low that links limit the rate, and not two cores that emulate every switch and host.

    None lifts all limits.
    """
    clients: int = 8
    seconds: float = 4
    seed: int = 0

    @property
    def topology(self) -> str:
        """The smallest leaf-spine that has a host for each client and server."""
        return f"leaf-spine:{self.leaves},{self.spines},{ceil((self.clients + self.servers) / self.leaves)}"

    @property
    def about(self) -> str:
        return self.load.about.format(size=format_size(self.size), keys=f"{self.keys:,}")

    @property
    def orders(self) -> Orders:
        name = f"{REQUEST}/measured"
        return Orders(
            name, self.load.__name__, 0, self.clients, self.seconds, self.size, self.keys, self.seed
        )

    def network(self, name: str | None = None, flags: Shaping | None = None) -> Topology:
        """The topology with that name or the plan's own, whose uplinks are as fast as a rack's hosts."""
        topology, flags = load_compstore().topology(name or self.topology), flags or Shaping()
        if self.bandwidth is None:
            return replace(topology, shaping=Shaping(), own_speeds={}).shaped(flags)
        if not name and self.leaves > 1:
            flags = Shaping.from_flags(oversubscription=1).overridden_by(flags)
        return slowed(topology, flags, self.bandwidth)

    def requests(self, topology: Topology) -> dict[str, Json]:
        """By flavor, the service's first."""
        store = load_compstore()
        hosts = [server.name for server in topology.servers]
        if len(hosts) < self.clients + self.servers:
            raise InputError(
                f"{self.clients} clients and {self.servers} servers need a host each, "
                f"but the topology has {len(hosts)}"
            )
        bits_a_second = topology.bandwidths[-self.servers :].sum()
        if (seconds := 8 * self.load.bytes_to_servers(self.orders) / bits_a_second) > LONGEST_S:
            raise InputError(
                f"this load would take over {seconds // 60:,.0f} minutes on the servers' links; "
                "choose a smaller --size or fewer --keys, or a higher --bandwidth"
            )
        servers: Json = {"containers": self.servers, "hosts": hosts[-self.servers :], "spread": "server"}
        on_switches: Json = {self.service: dict(self.parameters)}
        if kept := store.services[self.service].servers_kept / (100 * PERCENT):
            # The servers that a service keeps take the `server` parameters. This way it keeps as many.
            on_switches["server"] = servers | {"containers": int(self.servers / kept)}
        flavors = {self.service: on_switches}
        if self.template == "aggregator":
            flavors["ring"] = {"server": servers | {"algorithm": "ring"}}
            flavors["parameter-servers"] = {"server": servers}
        else:
            flavors["server"] = {"server": servers}
        clients = {"containers": self.clients, "hosts": hosts[: self.clients], "spread": "server"}
        requests = {
            flavor: {
                "name": REQUEST,
                "composites": {
                    "clients": {"template": "server", "implementations": {"server": clients}},
                    "measured": {"template": self.template, "implementations": implementations},
                },
                "connections": [["clients", "measured"]],
            }
            for flavor, implementations in flavors.items()
        }
        parse_request(requests[self.service], store)
        return requests


_IN_THE_RACK = {"locality": "tor"}
PLANS = {
    plan.service: plan
    for plan in (
        Plan("netcache", "cache", CacheReads, 2, _IN_THE_RACK, size=128, keys=2000),
        Plan("distcache", "cache", CacheReads, 2, size=128, keys=2000, leaves=2, spines=2),
        Plan("incbricks", "cache", Counters, 2, _IN_THE_RACK),
        Plan("netchain", "coordinator", Locks, 3, {"ft": 2}, leaves=2),
        Plan("harmonia", "replicator", MostlyReads, 3, _IN_THE_RACK, size=16),
        Plan("hovercraft", "replicator", MostlyWrites, 5, _IN_THE_RACK, size=16),
        Plan("r2p2", "load-balancer", Calls, 4, _IN_THE_RACK | {"recirculation": "10%"}),
        Plan("sharp", "aggregator", Allreduce, 1, _IN_THE_RACK, size=128_000, bandwidth="2Mbit"),
        Plan("daiet", "aggregator", WordCount, 1, _IN_THE_RACK, keys=100, bandwidth="1Mbit"),
    )
}
