"""Making room for one flavor: running tasks step aside to other switches, or their composites move down."""

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from hire.common.types import Ints, Mask
from hire.scheduler.framework.composition import Round
from hire.scheduler.model import Group, Move, count_each, tasks_that_fit
from hire.scheduler.plugins.booking import Bid, Booker
from hire.scheduler.plugins.moves import aside, carried_over, home_rack
from hire.scheduler.plugins.residents import Resident, Residents
from hire.scheduler.plugins.worth import MOVE_PRICE_S, SwitchRequest, Valuation

NEAREST_TASKS = 48
"""The most that are priced for moving, for one group."""
FRESH_MS = 5000
"""How long the appraisal of a running composite stands."""
SIZE_POWER, WIDTH_POWER = 4, 0.3
"""Others fill the room that a move down frees beyond the one hole. So without traffic, its loss is
worth * (the newcomer's task / its own task) ** SIZE_POWER / its tasks ** WIDTH_POWER."""


class _Obstacle(NamedTuple):
    """A running task that is in the way."""

    loss_s: float
    """Of its cheapest move."""
    down_loss_s: float
    switch: int
    resident: Resident
    group: Group


class Displacement:
    """The moves for one bid, which together must lose less than it gains. They are assumed in the draft.

    High priority pays any price, and so does a bid that cannot run on servers.
    """

    def __init__(
        self, bid: Bid, needy: bool, round: Round, booker: Booker, residents: Residents, valuation: Valuation
    ) -> None:
        self._bid, self._round, self._draft, self._booker = bid, round, round.draft, booker
        self._residents, self._valuation = residents, valuation
        self._job, self._needy = bid.request.timed.job, needy
        self._urgent = needy or self._job.high_priority
        self._budget_s = math.inf if self._urgent else bid.request.rate * bid.request.left_s
        self._moves: dict[Resident, Move] = {}

    def make_room(self, group: Group, fitting: Mask) -> Mask:
        draft, allowed = self._draft, self._bid.hops < np.inf
        tasks = draft.unplaced(group)
        wanted = allowed & ~fitting & draft.switches.supports[group.service]
        if group.allowed is not None:
            wanted &= group.allowed
        wanted[list(draft.tasks_of(group))] = False
        if np.count_nonzero(wanted) >= (missing := tasks - int(np.count_nonzero(fitting))):
            for _ in self._openings(group, wanted, fitting, missing):
                fitting[:] = draft.fits(group) & allowed
                if np.count_nonzero(fitting) >= tasks:
                    break
        return fitting

    def keep(self) -> None:
        for resident, move in self._moves.items():
            resident.moved(self._round.now)
            self._round.decisions.moves.append(move)

    def undo(self, kept: int = 0) -> None:
        while len(self._moves) > kept:
            self._draft.undo_move(self._moves.popitem()[1])

    def _openings(self, group: Group, wanted: Mask, fitting: Mask, missing: int) -> Iterator[None]:
        """Opens one `wanted` switch after another: by one move, or for an urgent bid by several."""
        obstacles = self._obstacles(self._enough_alone(group, wanted), fitting)
        cheapest = [obstacle.loss_s for obstacle in obstacles[:missing]]
        if self._urgent or (len(cheapest) == missing and sum(cheapest) < self._budget_s):
            for obstacle in obstacles:
                if not fitting[obstacle.switch] and self._displace(obstacle, fitting):
                    yield
        for switch in self._bid.hops.argsort(kind="stable").tolist() if self._urgent else ():
            if wanted[switch] and not fitting[switch] and self._clear(group, switch, fitting):
                yield

    def _enough_alone(self, group: Group, wanted: Mask) -> Ints:
        """The rows of the tasks without which one of the group's would fit, nearest first."""
        tasks = self._residents.tasks
        rows = ((tasks[:, 0] >= 0) & wanted.take(tasks[:, 0])).nonzero()[0]
        columns = tasks.take(rows, axis=0).T
        available = self._draft.switches.available_without(group, columns[0], columns[1], columns[2:])
        rows = rows[tasks_that_fit(available, group.need, 1)]
        nearest: Ints = rows.take(self._bid.hops.take(tasks[rows, 0]).argsort(kind="stable"))
        return nearest[:NEAREST_TASKS]

    def _clear(self, group: Group, switch: int, fitting: Mask) -> bool:
        """Displaces as many of the switch's tasks as it takes, cheapest first, or none."""
        before, reserved = len(self._moves), fitting.copy()
        reserved[switch] = True
        for obstacle in self._obstacles((self._residents.tasks[:, 0] == switch).nonzero()[0], reserved):
            if self._displace(obstacle, reserved) and self._draft.room_on(group, switch):
                return True
        self.undo(before)
        return False

    def _obstacles(self, rows: Ints, reserved: Mask) -> list[_Obstacle]:
        """Those that may be moved, cheapest first. No task steps aside to a `reserved` switch."""
        residents, now, high = self._residents, self._round.now, self._job.high_priority
        columns = residents.tasks.take(rows, axis=0).T
        available = self._draft.switches.by_service.take(columns[1], axis=1)
        # [one of `rows`, switch]
        elsewhere = tasks_that_fit(available, columns[2:, :, None], 1) > reserved
        elsewhere[np.arange(len(rows)), columns[0]] = False
        obstacles = []
        for row, switch, steps_aside in zip(
            rows.tolist(), columns[0].tolist(), elsewhere.any(axis=1).tolist(), strict=True
        ):
            resident, group = residents.owners[row]
            if resident.ready_at <= now and resident.composite.movable and resident.job.high_priority <= high:
                down_s = self._down_loss_s(resident)
                if (
                    loss_s := MOVE_PRICE_S if steps_aside and not group.exchanges else down_s
                ) < self._budget_s:
                    obstacles.append(_Obstacle(loss_s, down_s, switch, resident, group))
        return sorted(obstacles, key=attrgetter("loss_s"))

    def _held(self, resident: Resident) -> SwitchRequest:
        flavor, now = resident.composite.chosen, self._round.now
        assert flavor
        held = resident.request(flavor, self._valuation)
        if resident.appraised_until <= now:
            self._valuation.appraise(held, flavor)
            resident.appraised_until = now + FRESH_MS
        return held

    def _down_loss_s(self, resident: Resident) -> float:
        """What it would have gained while the bid has its room, and a move down and up."""
        wanted, valuation = self._bid.request, self._valuation
        alike = self._job.high_priority == resident.job.high_priority and not self._needy
        # Without traffic, each of two can seem to gain from the other's room, so they would swap for ever.
        if alike and wanted.timed.dead and wanted.saving is None:
            return math.inf
        held, favour = self._held(resident), valuation.weight(self._job) / valuation.weight(resident.job)
        evens_out = favour > 1 and valuation.stays_richer(held, wanted)
        if alike and not valuation.measurable(wanted) and not evens_out:
            return math.inf
        # A tenant is not favoured for holding less if the two would merely change places.
        share = 1.0 if evens_out else max(favour, 1)
        if held.saving is None:
            share *= (wanted.task_size / held.task_size) ** SIZE_POWER / held.tasks**WIDTH_POWER
        loss_s = held.rate * share * wanted.left_s + 2 * MOVE_PRICE_S
        # High priority has no budget to keep to, but among its like it must gain too.
        return math.inf if alike and loss_s >= wanted.rate * wanted.left_s else loss_s

    def _displace(self, obstacle: _Obstacle, reserved: Mask) -> bool:
        resident = obstacle.resident
        if resident in self._moves or not resident.may_move(self._round):
            return False
        move, loss_s = self._step_aside(obstacle, reserved), MOVE_PRICE_S
        if move is None and (loss_s := obstacle.down_loss_s) < self._budget_s:
            move = self._move_down(resident)
        if move is None or loss_s >= self._budget_s:
            return False
        self._budget_s -= loss_s
        self._draft.assume_move(move)
        self._moves[resident] = move
        return True

    def _step_aside(self, obstacle: _Obstacle, reserved: Mask) -> Move | None:
        """Not for a task that was placed for its traffic."""
        group, booker = obstacle.group, self._booker
        if group.exchanges or not len(elsewhere := (self._draft.fits(group) > reserved).nonzero()[0]):
            return None
        assert group.flavor
        bid = booker.bid_near(self._held(obstacle.resident), home_rack(group.flavor, booker.racks))
        to = elsewhere[(bid.hops + booker.own_costs(bid.request, group)).take(elsewhere).argmin()]
        move = aside(group, obstacle.switch, to, f"its room was needed for {self._job.name}")
        booker.explain(bid, *move.placements[0])
        return move

    def _move_down(self, resident: Resident) -> Move | None:
        source, target = resident.composite.chosen, resident.composite.server_flavor
        assert source
        if target is None:
            return None
        self._book_planned(+1)
        servers = carried_over(source, target, self._draft, self._booker.racks)
        self._book_planned(-1)
        if not servers:
            return None
        if self._job.high_priority > resident.job.high_priority:
            cause = "has high priority and needed its room"
        else:
            cause = "needed its room and cannot run on servers" if self._needy else "gains more from its room"
        return Move(source, servers, f"{self._job.name} {cause}")

    def _book_planned(self, change: int) -> None:
        """What moves down must leave the bid the servers that were planned for it."""
        for group, servers in self._bid.servers:
            self._draft.servers.book(group, count_each(servers), change)
