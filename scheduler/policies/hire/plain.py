"""The published flow network, node for node and arc for arc.

This is the statement of the algorithm. `compact` builds a far smaller graph with the same optimum, and
is tested against this one. A unit of flow is a task, and all of it must reach the sink:

    super selector -> flavor selector -> undecided group -> tier node -> ... -> server -> sink
                            |          materialised group -> switch ----------------------> sink
                            +--------> postpone <--+
                                           +---------------------------------------------> sink

The published graph also has a copy of the tiers that leads to switches. No shortcut ever enters it, so it
is left out.
"""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from hire.common.types import Ints
from hire.scheduler.framework.mincost import FlowNetwork
from hire.scheduler.model import Placement
from hire.scheduler.policies.hire import costs
from hire.scheduler.policies.hire.pricing import Prices

Node = tuple[str, Hashable]
SINK: Node = ("sink", None)
SUPER_SELECTOR: Node = ("super selector", None)


class PlainGraph:
    """The network as published, with a node for every machine."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._arcs: list[tuple[Node, Node, int, int]] = []
        self._supply: dict[Node, int] = {}
        self._add_machines()
        self._add_shortcuts()
        self._add_materialised_groups()
        self._add_selectors()
        self._add_postpone_nodes()
        self._supply[SINK] = -sum(self._supply.values())

    @property
    def network(self) -> FlowNetwork:
        nodes = dict.fromkeys([*self._supply, *(node for arc in self._arcs for node in arc[:2])])
        number = {node: i for i, node in enumerate(nodes)}
        arcs = np.array([(number[tail], number[head], *rest) for tail, head, *rest in self._arcs])
        tails, heads, capacities, prices = arcs.T
        return FlowNetwork(
            tails, heads, capacities, prices, np.array([self._supply.get(n, 0) for n in nodes])
        )

    def placements(self, flows: Ints) -> list[Placement]:
        """Follow each unit of flow out of a group. If it passes a machine, a task goes there."""
        onward: dict[Node, list[Node]] = defaultdict(list)
        for (tail, head, _, _), flow in zip(self._arcs, flows.tolist(), strict=True):
            onward[tail] += [head] * flow
        placements = []
        for row, group in enumerate(self._prices.groups):
            machines = []
            for node in onward["group", row]:
                while node[0] == "tier":
                    node = onward[node].pop()
                if node[0] != "postpone":
                    machines.append(node[1])
            if machines:
                placements.append(Placement(group, np.array(machines)))
        return placements

    def _arc(self, tail: Node, head: Node, capacity: int, cost: int = 0) -> None:
        self._arcs.append((tail, head, capacity, cost))

    def _add_machines(self) -> None:
        """A machine takes one new task a round. That keeps a flow of one dimension from overfilling it."""
        tree = self._prices.tree
        for switch, cost in enumerate(self._prices.switch_to_sink(np.arange(tree.switches)).tolist()):
            self._arc(("switch", switch), SINK, 1, cost)
            for child in tree.children[switch]:
                self._arc(("tier", switch), ("tier", child), tree.servers_below[tree.zone_of[child]])
        for server, cost in enumerate(self._prices.server_to_sink().tolist()):
            self._arc(("tier", tree.racks.switches.item(tree.racks.of_server[server])), ("server", server), 1)
            self._arc(("server", server), SINK, 1, cost)

    def _add_shortcuts(self) -> None:
        tree = self._prices.tree
        kinds = {"tier": tree.switches, "server": tree.servers, "switch": tree.switches}
        targets = [(kind, i) for kind, count in kinds.items() for i in range(count)]
        for row, target, machines, cost, _ in np.transpose(self._prices.shortcuts).tolist():
            self._arc(("group", row), targets[target], min(self._prices.groups[row].unplaced, machines), cost)

    def _add_materialised_groups(self) -> None:
        for row, tasks, postpone_cost in self._prices.supplies:
            group = self._prices.groups[row]
            self._supply["group", row] = tasks
            self._arc(("group", row), ("postpone", group.job), group.unplaced, postpone_cost)

    def _add_selectors(self) -> None:
        """Each carries one unit, so a job makes at most one decision a round, by placing one task."""
        self._supply[SUPER_SELECTOR] = len(self._prices.selectors)
        for selector in self._prices.selectors:
            job = self._prices.groups[next(iter(selector))].job
            self._arc(SUPER_SELECTOR, ("selector", job), 1, costs.SUPER_SELECTOR_TO_SELECTOR)
            self._arc(("selector", job), ("postpone", job), 1, costs.SELECTOR_TO_POSTPONE)
            for row, cost in selector.items():
                self._arc(("selector", job), ("group", row), 1, cost)

    def _add_postpone_nodes(self) -> None:
        for job in dict.fromkeys(group.job for group in self._prices.groups):
            self._arc(("postpone", job), SINK, sum(group.unplaced for group in job.groups))
