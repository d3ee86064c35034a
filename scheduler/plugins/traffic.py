"""For work whose traffic is known: where its workers and switches go together, and what time that saves."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.framework.gathering import fewest_racks, leaves_of, switch_loads, switches_for
from hire.scheduler.model import Cluster, Exchange, Flavor, Group, Placement
from hire.scheduler.model.flows import Fabric
from hire.scheduler.plugins.locality import LinkLocality
from hire.scheduler.plugins.paths import LeastLoadedPaths, compute_s


class Plan(NamedTuple):
    """One flavor's places."""

    servers: list[Placement]
    switches: Ints
    step_s: float
    """How long a step would take there."""


def exchange_of(flavor: Flavor | None) -> Exchange | None:
    return (
        next((exchange for group in flavor.groups for exchange in group.exchanges), None) if flavor else None
    )


class TrafficPlanner(PolicyPlugin):
    """Gathers the workers that no choice of flavor concerns, and plans the others for admission."""

    def __init__(self, locality: LinkLocality, router: LeastLoadedPaths | None) -> None:
        self._locality, self._router = locality, router

    def on_start(self, cluster: Cluster) -> None:
        self._cluster, self._racks = cluster, self._locality.racks
        self.enabled = bool(np.isfinite(cluster.topology.bandwidths).any())
        """Traffic takes no time where no link has a speed."""
        self._savings = self._workers = 0.0
        """Summed over the flavors that would have saved time."""
        vars(self).pop("_fabric", None)

    @cached_property
    def _fabric(self) -> Fabric:
        return Fabric(self._cluster.topology)

    def prepare(self, round: Round) -> None:
        self._draft, self._decisions = round.draft, round.decisions
        for stale in ("_loads", "_busy"):
            vars(self).pop(stale, None)

    @cached_property
    def _loads(self) -> Floats:
        """[channel], as the round begins."""
        return self._router.loads() if self._router else self._cluster.link_loads.ravel()

    def gather(self, group: Group) -> None:
        """Reserves servers for workers that have no flavors, if all fit."""
        if self.enabled and any(group in exchange.workers for exchange in group.exchanges):
            trees = [each for each in group.exchanges if each.switches and not each.switches.dead]
            servers = self._gathered(group, trees[0] if trees else None, seek=bool(trees))
            if len(servers) == self._draft.unplaced(group) > 0:
                self.reserve([Placement(group, servers)])

    def reserve(self, placements: list[Placement]) -> None:
        for group, servers in placements:
            self._draft.reserve(group, servers)
            self._locality.sites(group.job).settle(group, [servers.item(0)])
            if self._cluster.explains:
                hops = self._racks.server_hops[
                    self._racks.of_server[servers[0]], self._racks.of_server[servers]
                ]
                self._decisions.explain(group, servers, hops=self._locality.hop_cost * hops / group.count)

    def plan(
        self,
        exchange: Exchange,
        tree: Exchange | None = None,
        seek: bool = False,
        held: list[Placement] | None = None,
    ) -> Plan | None:
        """None if its servers do not fit. Its workers `seek` racks with room for `tree`, or else avoid them.

        `held` are the places of a running composite's server groups. It has no plan while its workers wait.
        """
        draft, racks = self._draft, self._racks
        placed: dict[Group, Ints] = dict(held or ())
        servers: list[Placement] = []
        for group in exchange.groups:
            if group.on_switches or group in placed:
                continue
            if not draft.unplaced(group):
                tasks = draft.tasks_of(group)
                placed[group] = np.repeat(list(tasks), list(tasks.values()))
                continue
            if held is not None:
                return None
            if placed:
                placed[group] = draft.first_fit(
                    group, racks.servers_around(placed[exchange.workers[0]].item(0))
                )
            else:
                placed[group] = self._gathered(group, tree, seek)
            if len(placed[group]) < group.count:
                break
            draft.reserve(group, placed[group])
            servers.append(draft.placements[-1])
        for _ in servers:
            draft.undo()
        if any(
            len(placed.get(group, ())) < group.count for group in exchange.groups if not group.on_switches
        ):
            return None
        switches = np.zeros(0, np.int64)
        if offloaded := exchange.switches:
            workers = np.concatenate([placed[each] for each in exchange.workers])
            switches = placed[offloaded] = switches_for(
                exchange, workers, draft.fits(offloaded), racks, self._busy
            )
            if len(switches) < offloaded.count:
                return None
        return Plan(servers, switches, self._step_s(exchange, placed))

    def deserves_racks(self, exchange: Exchange, saving: float) -> bool:
        """Whether its workers should take racks with room for a tree, where not all racks have that.

        They should if each gains at least the mean.
        """
        workers = sum(group.count for group in exchange.workers)
        if saving > 0:
            self._savings, self._workers = self._savings + saving, self._workers + workers
        return saving > 0 and saving * self._workers >= self._savings * workers

    def _gathered(self, group: Group, tree: Exchange | None, seek: bool) -> Ints:
        racks, switches = self._racks, self._draft.switches
        costs = self._busy.take(racks.switches)
        if tree is None or tree.switches is None:
            return fewest_racks(self._draft, group, racks, costs)
        costs += 2 * switches.supports[tree.switches.service].take(racks.switches)
        sought = self._draft.fits(tree.switches).take(racks.switches)
        return fewest_racks(self._draft, group, racks, costs, sought, leaves_of(tree) * seek)

    @cached_property
    def _busy(self) -> Floats:
        return switch_loads(self._cluster.topology, self._loads)

    def _step_s(self, exchange: Exchange, placed: Mapping[Group, Ints]) -> float:
        """step = max(computing, lead + traffic), where a link with a load gives 1 / (1 + load) of itself."""
        loads = self._loads
        if self._router:
            if running := [
                each for each in exchange.workers[0].job.groups if each.running and each.exchanges
            ]:
                loads = self._router.loads(
                    without=[x for group in running for x in group.exchanges], measured=False
                )
            flows = self._router.flows(exchange, placed, loads).joined()
        else:
            flows = self._fabric.flows_of(exchange, placed).joined()
        # Traffic goes round a broken link, or waits for it. An endless step would leave no saving to compute.
        loads = np.where(np.isinf(loads), 1, loads)
        with np.errstate(divide="ignore"):
            s_per_byte = (
                flows.weight * (1 + np.append(loads, 0)[flows.channel]) / self._fabric.capacity[flows.channel]
            )
        traffic_s = flows.sizes[0] * max(s_per_byte.max(initial=0), 1 / flows.limits[0]) + flows.delay_s
        computing_s = compute_s(exchange)
        return max(computing_s, computing_s * (1 - exchange.traffic.overlap) + float(traffic_s), 1e-9)
