"""A policy for `hire sim --network fluid`: few racks for each job, and INC if its tree can follow them."""

from collections.abc import Collection

import numpy as np

from hire.policies import Cluster, Decisions, Draft, Group, Job


class RackTrees:
    def on_start(self, cluster: Cluster) -> None:
        self.topology = cluster.topology

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        # [switch]: the loads of its links to other switches, summed
        ends = np.array(self.topology.links, dtype=int).ravel()
        self.busy = np.bincount(ends, cluster.link_loads.ravel()[: len(ends)], cluster.switches.size)
        draft = cluster.draft()
        for job in pending:
            waiting = job.waiting(now)
            for composite in job.composites:
                if composite.chosen is None and composite.flavors[0].groups[0] in waiting:
                    inc = (flavor for flavor in composite.flavors if flavor.inc)
                    if not any(self.place_tree(draft, flavor.groups) for flavor in inc):
                        self.place(draft, (composite.server_flavor or composite.flavors[0]).groups)
            self.place(draft, [group for group in waiting if not group.undecided])
        return draft.decisions()

    def place(self, draft: Draft, groups: list[Group]) -> None:
        for group in groups:
            draft.assume(group, draft.first_fit(group) if group.on_switches else self.gather(draft, group))

    def gather(self, draft: Draft, group: Group) -> np.ndarray:
        """Servers in the fullest rack that holds the rest, or else the emptiest. Near, calm ones win ties."""
        racks, room = self.topology.racks, draft.room(group)
        rack_room = np.bincount(racks, room, len(self.busy))
        hops, chosen, left = np.zeros(len(self.busy)), [], draft.unplaced(group)
        while left > 0 and rack_room.any():
            rack = np.lexsort((self.busy, hops, rack_room, -np.minimum(rack_room, left)))[0]
            chosen += (racks == rack).nonzero()[0].tolist()
            hops += self.topology.distances[rack]
            left, rack_room[rack] = left - rack_room[rack], 0
        return draft.first_fit(group, np.array(chosen, dtype=int))

    def place_tree(self, draft: Draft, groups: list[Group]) -> bool:
        """Its leaves must be the workers' own racks. The rest are the nearest and calmest higher switches."""
        if len(groups) != 2 or not groups[0].exchanges:
            return False
        workers, tree = sorted(groups, key=lambda group: group.on_switches)
        servers, fits = self.gather(draft, workers), draft.fits(tree)
        leaves = np.unique(self.topology.racks[servers])
        if len(servers) < workers.count or len(leaves) > (tree.count + 1) // 2 or not fits[leaves].all():
            return False
        fits[self.topology.racks] = False
        order = np.lexsort((self.busy, self.topology.distances[leaves].sum(axis=0)))
        switches = [*leaves, *order[fits[order]]][: tree.count]
        if len(switches) < tree.count:
            return False
        draft.assume(workers, servers)
        draft.assume(tree, switches)
        return True
