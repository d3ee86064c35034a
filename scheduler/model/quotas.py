"""Tenants' quotas: the most that each may hold of the servers' resources and of the switches'."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hire.common.errors import InputError, unknown
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.pools import Pool, ServerPool, format_amount


class Quota(NamedTuple):
    """Limits by the name of a pool's resource, in its units. One that is left out has none."""

    servers: Mapping[str, int]
    switches: Mapping[str, int]


class Quotas(NamedTuple):
    """By tenant."""

    named: Mapping[str, Quota]
    default: Quota | None
    """Of each tenant that is not named."""

    def of(self, tenant: str) -> Quota | None:
        return self.named.get(tenant, self.default)

    def check(self, servers: ServerPool) -> None:
        """Raises if one limits a resource by a name that no server has."""
        for tenant, quota in (*self.named.items(), ("each other tenant", self.default)):
            for name in quota.servers.keys() - {*servers.resources, "gpu"} if quota else ():
                raise InputError(f"the quota of {tenant}: {unknown('resource', name, servers.resources)}")

    def limits(self, tenant: str, pool: Pool) -> dict[int, int]:
        """By the position of the resource in the pool."""
        quota = self.of(tenant)
        limits = {} if quota is None else quota.servers if pool.kind == "server" else quota.switches
        return {at: limits[name] for at, name in enumerate(pool.resources) if name in limits}

    def left(self, tenant: str, pool: Pool) -> dict[int, int]:
        """`limits`, less what the tenant holds. Below 0 if its quota was lowered since."""
        held = pool.held.get(tenant)
        return {at: limit - (held[at] if held else 0) for at, limit in self.limits(tenant, pool).items()}

    def excess(self, tenant: str, pool: Pool, tasks: Iterable[tuple[Group, int]]) -> str | None:
        """Why the tenant cannot have so many more, or fewer, tasks of these groups. None if it can."""
        tasks = list(tasks)
        for at, left in self.left(tenant, pool).items():
            more = sum(count * group.need[at] for group, count in tasks if at < len(group.need))
            if more > left and any(count > 0 and any(group.need[at : at + 1]) for group, count in tasks):
                name, limit = pool.resources[at], self.limits(tenant, pool)[at]
                held = f", of which it holds {format_amount(name, limit - left)}" if left < limit else ""
                quota = f"tenant {tenant} has a quota of {format_amount(name, limit)}"
                return f"{format_amount(name, more)}, and {quota}{held}"
        return None
