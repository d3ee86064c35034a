"""One round's purchases of servers."""

from hire.scheduler.framework.policy import Copy
from hire.scheduler.model.jobs import Group
from hire.scheduler.plugins.locality import Layout
from hire.scheduler.plugins.ordering import Order
from hire.scheduler.plugins.price_placement import Market
from hire.scheduler.plugins.running import Running
from hire.scheduler.plugins.speculation import Wave

Want = Order | Group | Wave
"""All that waits of a job; the first task of a group; or copies of late tasks."""


class Sale:
    def __init__(self, market: Market, running: Running, layout: Layout) -> None:
        self._market = market
        self._running = running
        self._layout = layout
        self.bought: dict[Group, list[int]] = {}
        self.copies: list[Copy] = []

    def serve(self, want: Want, bid: float, most: float) -> float | None:
        """As `take_turns` asks."""
        if self._market.sold_out:
            return None
        if isinstance(want, Wave):
            return self._copy(want, bid)
        if isinstance(want, Group):
            return 0 if want in self.bought else self._buy(want, 1, bid)
        given = 0.0
        for group in want.groups:
            if given < most and self._market.may_sell(group):
                left = group.unplaced - len(self.bought.get(group, ()))
                if tasks := int(min(left, 1 + (most - given) / self._running.size(group))):
                    given += self._buy(group, tasks, bid)
        return given

    def _buy(self, group: Group, tasks: int, bid: float) -> float:
        layout, homes = self._layout, self._running.homes
        hops = layout.server_hops[homes[group.job]].take(layout.rack_of) if group.job in homes else None
        if servers := self._market.buy(group, tasks, bid, hops):
            self.bought.setdefault(group, []).extend(servers)
            homes.setdefault(group.job, layout.rack_of.item(servers[0]))
        return len(servers) * self._running.size(group)

    def _copy(self, wave: Wave, bid: float) -> float:
        group, originals = wave.track.group, wave.servers
        servers = self._market.buy(group, len(originals), bid, None) if originals else []
        for original, server in zip(originals, servers, strict=False):
            self.copies.append(Copy(group, original, server))
            self._running.copied(wave.track, wave.start, original)
        return len(servers) * self._running.size(group)
