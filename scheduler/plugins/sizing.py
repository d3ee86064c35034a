"""Grows the SRAM of an instance that is full, and shrinks that of one that leaves it unused."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

import numpy as np

from hire.common.units import format_size
from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.model import Cluster, Composite, Decisions, Group, Move, Placement
from hire.scheduler.model.decisions import MOVE_GAP_MS
from hire.scheduler.model.pools import SRAM
from hire.scheduler.plugins.running import RunningTasks

SPARSE_SHARE = 1 / 4
"""An instance that uses no more of its slots may be shrunk."""
SHRUNK_SHARE = 1 / 3
"""What it then uses. That is far from full, so it does not grow again at once."""
REGAIN_SHARE = 1 / 2
"""One that has less than it asked for, and uses more than this, gets that back."""
LEAST_GROWTH = 1.25
"""Growing by a smaller factor is not worth a pause, unless that reaches its bound."""


class Sizing(PolicyPlugin):
    """Resizes by `Group.sram_use`, which only a controller measures.

    It acts in rounds that otherwise leave the switches alone, so it finishes after all that places or moves.
    """

    makes_moves = True

    def __init__(self, running: RunningTasks) -> None:
        self._running = running

    def on_start(self, cluster: Cluster) -> None:
        self._ready_at: dict[Composite, int] = {}
        """For those that were moved lately, by any plug-in: when they may be again."""

    def finish(self, round: Round) -> None:
        if not round.cluster.live:
            return
        decisions, now = round.decisions, round.now
        self._ready_at = {composite: time for composite, time in self._ready_at.items() if time > now}
        movable = [each for job in self._running.tracks for each in job.composites if each.movable]
        flavors = [composite.chosen for composite in movable if composite.chosen]
        ready = []
        for group in (each.groups[0] for each in flavors if each.inc):
            if group.flavor and (_is_sparse(group) or _wish(group)):
                if time := self._ready_at.get(group.flavor.composite):
                    decisions.wake_by(time)
                else:
                    ready.append(group)
        if ready and (decisions.moves or any(group.on_switches for group, _ in decisions.placements)):
            decisions.wake_by(now + 1)
        elif ready:
            jobs = sorted(round.pending, key=lambda job: not job.high_priority)
            waiting = [each for job in jobs for each in job.composites if not each.chosen or each.chosen.inc]
            _Resizer(round.cluster, decisions, ready).run(
                waiting + [f.composite for f in flavors if not f.inc]
            )
        self._ready_at |= {move.source.composite: now + MOVE_GAP_MS for move in decisions.moves}


class _Resizer:
    """One round's resizes, tried out on a draft of its own."""

    def __init__(self, cluster: Cluster, decisions: Decisions, groups: Sequence[Group]) -> None:
        self._draft, self._decisions = cluster.draft(), decisions
        self._groups = groups
        self._sparse = list(filter(_is_sparse, groups))

    def run(self, wanting: Sequence[Composite]) -> None:
        """Nothing grows into room that was made for the `wanting`, who take it in the next round."""
        for composite in wanting if self._sparse else ():
            name = f"{composite.flavors[0].groups[0].job.name}/{composite.name}"
            self._make_room(name, partial(self._has_switches, composite))
        for group in () if self._decisions.moves else self._groups:
            if wish := _wish(group):
                self._grow(group, wish)

    def _grow(self, group: Group, wish: int) -> None:
        assert group.sram_use and group.flavor
        size, page = group.demand[SRAM], self._page(group)
        least = min(self._in_pages(size * LEAST_GROWTH, group), wish)
        self._make_room(f"{group.job.name}/{group.flavor.composite.name}", partial(self._holds, group, least))
        sizes = [wish, *range(wish - wish % page, least - 1, -page)]
        grown = next((each for each in sizes if self._holds(group, each)), size)
        if self._in_pages(grown, group) > self._in_pages(size, group):
            self._book(group, grown, +1)
            cause = "it was full" if group.sram_use.full else "it was in use again"
            self._keep(group, grown, f"{cause}, and its switches had room")

    def _make_room(self, name: str, holds: Callable[[], bool]) -> None:
        """Shrinks as few instances as make `holds` true, or none."""
        if holds():
            return
        sizes = {group: size for group in self._sparse if (size := self._shrunk(group))}
        for group, size in sizes.items():
            self._book(group, size, +1)
        enough = holds()
        # Those that free the least are spared first.
        for group in sorted(sizes, key=lambda group: group.demand[SRAM] - sizes[group]):
            self._book(group, sizes[group], -1)
            if enough and not holds():
                self._book(group, sizes[group], +1)
                self._sparse.remove(group)
                used = f"at most {use.share:.0%}" if (use := group.sram_use) and use.share else "none"
                self._keep(group, sizes[group], f"it used {used} of its SRAM, and {name} wanted room")

    def _shrunk(self, group: Group) -> int | None:
        """None if that would free no page."""
        assert group.sram_use and group.sram_bounds
        size = group.demand[SRAM]
        shrunk = max(
            self._in_pages(size * group.sram_use.share / SHRUNK_SHARE, group), group.sram_bounds.least
        )
        frees = self._in_pages(shrunk, group) < self._in_pages(size, group)
        return shrunk if frees and self._holds(group, shrunk) else None

    def _has_switches(self, composite: Composite) -> bool:
        groups = [[g for g in flavor.groups if g.on_switches] for flavor in composite.flavors if flavor.inc]
        return not groups or any(all(map(self._draft.holds, each)) for each in groups)

    def _holds(self, group: Group, sram: int) -> bool:
        """Whether its switches and its tenant's quota have room for it to have so much."""
        pool, switches = self._draft.switches, list(group.running)
        resized = _resized(group, sram)
        more = (pool.charge(resized, np.array(switches)) - pool.charge(group, np.array(switches)))[SRAM]
        return bool((more <= pool.free[SRAM, switches]).all()) and not self._draft.over_quota(
            [resized], [group]
        )

    def _book(self, group: Group, sram: int, change: int) -> None:
        self._draft.switches.book(group, group.running, -change)
        self._draft.switches.book(_resized(group, sram), group.running, change)

    def _keep(self, group: Group, sram: int, cause: str) -> None:
        assert group.flavor
        reason = f"{cause}: its SRAM went from {format_size(group.demand[SRAM])} to {format_size(sram)}"
        self._decisions.moves.append(
            Move(group.flavor, [Placement(group, np.array(list(group.running)))], reason, sram)
        )

    def _page(self, group: Group) -> int:
        return int(self._draft.switches.page_size[list(group.running)].max())

    def _in_pages(self, sram: float, group: Group) -> int:
        """Rounded up to whole pages."""
        return -(-round(sram) // self._page(group)) * self._page(group)


def _is_sparse(group: Group) -> bool:
    use = group.sram_use
    return bool(group.sram_bounds and use and use.settled and not use.full and use.share <= SPARSE_SHARE)


def _wish(group: Group) -> int | None:
    """The SRAM that it should grow to, if any: twice what it has, or what it asked for."""
    use, bounds, size = group.sram_use, group.sram_bounds, group.demand[SRAM]
    if not use or not bounds or not (use.full or use.share > REGAIN_SHARE):
        return None
    wish = min(max(2 * size * use.full, bounds.asked), bounds.most)
    return wish if wish > size else None


def _resized(group: Group, sram: int) -> Group:
    other = copy(group)
    other.resize(sram)
    return other
