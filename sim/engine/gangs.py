"""The queue of gangs. One goes to the policy when all of it fits, so that gangs cannot deadlock."""

from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from hire.scheduler.model import CPU, Cluster, Draft, Gang, Group, Job

LEAST_PATIENCE_MS = 600_000
"""Later gangs pass one that does not fit until it has waited max(LEAST_PATIENCE_MS, its duration)."""
TOO_WIDE = "its tasks must start together, and the cluster cannot hold them all at once"

GangOrder = Callable[[list[Group]], float]
"""Given a gang's server groups: its rank in the queue, lowest first."""


@dataclass(eq=False, slots=True)
class _Entry:
    gang: Gang
    groups: list[Group]
    """The server groups that it needs room for."""
    rank: tuple[bool, float]
    overdue_at: int


class GangQueue:
    """Admits gangs by priority, and then in the policy's `order` or else oldest first."""

    def __init__(self, cluster: Cluster, order: GangOrder | None) -> None:
        self._cluster = cluster
        self._empty = cluster.emptied()
        self._order = order
        self._queue: list[_Entry] = []
        self._endless: set[Group] = set()
        self.admitted: dict[Gang, list[Group]] = {}
        """Those that the policy has yet to place whole, each with the server groups that it needs."""
        self.changed = False
        """Whether `admit` may have something to give."""

    @property
    def queued(self) -> list[Group]:
        return [group for entry in self._queue for group in entry.groups]

    def screen(self, job: Job) -> str | None:
        """Takes from the job's gangs the flavors that could never start. Says why if a gang cannot."""
        for gang in dict.fromkeys(group.gang for group in job.groups if group.gang):
            common = [group for group in gang.groups if group.flavor is None]
            for composite in dict.fromkeys(group.flavor.composite for group in gang.groups if group.flavor):
                flavors = [f for f in composite.flavors if self._ever_fit(_on_servers(common + f.groups))]
                # With servers to fall back to, it is for the policy to find that switches are too few.
                if composite.server_flavor not in flavors:
                    flavors = [flavor for flavor in flavors if self._ever_fit(flavor.groups)]
                if not flavors:
                    return self._empty.over_quota(common + composite.flavors[0].groups) or TOO_WIDE
                barred = [g for flavor in composite.flavors if flavor not in flavors for g in flavor.groups]
                for groups in (job.groups, gang.groups) if barred else ():
                    groups[:] = [group for group in groups if group not in barred]
                composite.flavors, composite.chosen = flavors, flavors[0] if len(flavors) == 1 else None
            if not self._ever_fit(common) or not self._ever_fit(_server_groups(gang)):
                return (
                    self._empty.over_quota(common) or self._empty.over_quota(_server_groups(gang)) or TOO_WIDE
                )
            if excess := self._empty.over_quota([group for group in gang.groups if group.materialised]):
                return excess
        return None

    def add(self, gang: Gang, now: int) -> None:
        groups = _server_groups(gang)
        rank = not gang.groups[0].job.high_priority, self._order(groups) if self._order else now
        patience = max([LEAST_PATIENCE_MS, *(group.duration or 0 for group in groups)])
        insort(self._queue, _Entry(gang, groups, rank, now + patience), key=attrgetter("rank"))
        self.changed = True

    def room_changed(self) -> None:
        self.changed = bool(self._queue)

    def never_ends(self, group: Group) -> None:
        """No gang counts on the room that this group's tasks hold."""
        if not group.on_switches:
            self._endless.add(group)

    def interrupted(self, group: Group) -> None:
        """The policy has killed the group's tasks, so its gang must be placed again."""
        if group.gang and group.gang not in self.admitted:
            self.admitted[group.gang] = _server_groups(group.gang)

    def admit(self, now: int) -> list[Gang]:
        """Those that fit, up to the first that does not and is overdue.

        That one is admitted too once no other is, and holds servers as they come free. One that its tenant's
        quota keeps waiting holds nobody up.
        """
        self.changed = False
        slots = _Slots(self._cluster)
        admitted = []
        for entry in self._queue:
            if self._cluster.quotas and self._over_quota(entry):
                continue
            fits = self._fits(entry, slots)
            blocks = not fits and now >= entry.overdue_at and self._may_fit_later(entry)
            if fits or (blocks and not self.admitted):
                self.admitted[entry.gang] = entry.groups
                admitted.append(entry.gang)
            if blocks:
                break
        if admitted:
            self._queue = [entry for entry in self._queue if entry.gang not in self.admitted]
        return admitted

    def complete(self) -> list[Gang]:
        """Takes out the admitted gangs that have been placed whole."""
        whole = [gang for gang in self.admitted if gang.fully_placed]
        for gang in whole:
            del self.admitted[gang]
            self.room_changed()
        return whole

    def _over_quota(self, entry: _Entry) -> bool:
        tenant = entry.gang.groups[0].job.tenant
        admitted = [
            group for groups in self.admitted.values() for group in groups if group.job.tenant == tenant
        ]
        return self._cluster.over_quota([*entry.groups, *admitted]) is not None

    def _fits(self, entry: _Entry, slots: "_Slots") -> bool:
        """Beside other admitted gangs, all must fit wherever the policy puts the others."""
        if any(slots[group] < group.unplaced for group in entry.groups):
            return False
        if not self.admitted:
            return len(entry.groups) == 1 or _fit_together(self._cluster, entry.groups)
        groups = [g for each in (entry.groups, *self.admitted.values()) for g in each if g.unplaced]
        return all(
            slots[group] >= sum(other.unplaced * _displaced(group, other) for other in groups)
            for group in {_kind(group): group for group in groups}.values()
        )

    def _may_fit_later(self, entry: _Entry) -> bool:
        draft = self._empty.draft_without_quotas()
        for group in self._endless:
            draft.servers.book(group, group.running, +1)
        return _fit_together(draft, entry.groups)

    def _ever_fit(self, groups: list[Group]) -> bool:
        return _fit_together(self._empty, groups)


class _Slots:
    """How many more tasks of a group the servers can take now."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster.draft_without_quotas() if cluster.quotas else cluster
        self._known: dict[object, int] = {}

    def __getitem__(self, group: Group) -> int:
        if (kind := _kind(group)) not in self._known:
            cluster = self._cluster
            self._known[kind] = len(cluster.first_fit(group)) if group.spread else cluster.room(group).sum()
        return self._known[kind]


def _kind(group: Group) -> object:
    """The same for groups whose tasks fit in the same places."""
    return group if group.filters or group.spread else group.need


def _displaced(group: Group, other: Group) -> int:
    """The most tasks of `group` that one task of `other` can take the room of."""
    return max([1, *(-(-theirs // own) for own, theirs in zip(group.need, other.need, strict=False) if own)])


def _on_servers(groups: list[Group]) -> list[Group]:
    return [group for group in groups if not group.on_switches]


def _server_groups(gang: Gang) -> list[Group]:
    """Of an open composite, those of the flavor that takes the most CPU, since the policy may choose it."""
    groups = [group for group in gang.groups if group.materialised]
    for composite in dict.fromkeys(g.flavor.composite for g in gang.groups if g.flavor and g.undecided):
        choices = (_on_servers(flavor.groups) for flavor in composite.flavors)
        groups += max(choices, key=lambda each: sum(group.count * group.demand[CPU] for group in each))
    return _on_servers(groups)


def _fit_together(cluster: Cluster | Draft, groups: list[Group]) -> bool:
    if len(groups) == 1:
        return cluster.holds(groups[0])
    draft = Draft(cluster)
    for group in groups:
        if not draft.holds(group):
            return False
        draft.reserve(group, draft.first_fit(group))
    return True
