"""Drivers of the aggregators."""

from dataclasses import replace

from hire.p4src.program import SIZES
from hire.p4src.wire import Address, Op
from hire.services.driver import Driver, Layout, MemoryUse, Part, Reading


class _Tree(Driver):
    """A binary tree: the children of switch i are 2i + 1 and 2i + 2. Workers hang from its leaves."""

    client = "hire.services.aggregation.client:Aggregator"
    server_program = "hire.services.aggregation.server:Reducer"
    has_workers = True
    keeps_data = "nowhere"

    def memory_use(self, reading: Reading) -> MemoryUse:
        """Workers go round whatever slots there are. So all are in use or none, and that shows no lack."""
        return MemoryUse(reading.slots if any(reading.packets.values()) else 0)

    def seats(self, layout: Layout) -> list[tuple[int, list[int]]]:
        """Each worker takes the nearest leaf that has room, and the emptiest of equally near ones."""
        seated = dict.fromkeys(range(len(layout.switches) // 2, len(layout.switches)), 0)
        seats = []
        for hops in layout.hops:
            leaf = min(seated, key=lambda i: (seated[i] >= SIZES["MAX_MEMBERS"], hops[i], seated[i]))
            path = [leaf]
            while path[-1]:
                path.append((path[-1] - 1) // 2)
            seats.append((seated[leaf], path))
            seated[leaf] += 1
        return seats

    def parts(self, layout: Layout) -> list[Part]:
        # A switch with no worker below it is nobody's child, or its parent would wait for ever.
        children: list[list[Address]] = [[] for _ in layout.switches]
        for worker, (_, path) in zip(layout.workers, self.seats(layout), strict=True):
            child = worker
            for switch in path:
                if child not in children[switch]:
                    children[switch].append(child)
                child = layout.switches[switch]
        parts = [Part(dict(enumerate(layout.servers[:1])), children[0], first=True, arg0=len(children[0]))]
        for i, own in enumerate(layout.switches[1:], 1):
            parent = (i - 1) // 2
            member = children[parent].index(own) if children[i] else 0
            parts.append(Part({0: layout.switches[parent]}, children[i], member, arg0=len(children[i])))
        return parts


class Sharp(_Tree):
    """A tree that sums vectors, and multicasts the result down."""

    number = 7
    ops = (Op.CONTRIBUTE, Op.RESULT, Op.PEEK)
    payload_bytes = 1024


class Daiet(_Tree):
    """A tree that sums by key, with a reducer above its root."""

    number = 8
    ops = (Op.PAIR, Op.END, Op.FLUSH)
    program = _Tree.server_program

    def parts(self, layout: Layout) -> list[Part]:
        """Nothing travels down this tree."""
        return [replace(part, members=()) for part in super().parts(layout)]
