"""Topologies that a few numbers describe."""

from itertools import product

from hire.common.errors import InputError
from hire.topologies.graph import Server, Switch, Topology
from hire.topologies.machines import ServerType, SwitchType, TierName

MAX_SWITCHES = 3000
MAX_SERVERS = 30_000
MAX_LINKS = 60_000
MAX_RAILS = 16
"""Links of one server."""


def check_size(switches: int, servers: int, links: int) -> None:
    for what, count, limit in (
        ("switches", switches, MAX_SWITCHES),
        ("servers", servers, MAX_SERVERS),
        ("links between switches", links, MAX_LINKS),
    ):
        if count > limit:
            raise InputError(f"{count:,} {what} are more than the limit of {limit:,}")


def _row(prefix: str, tier: TierName, count: int, switch_type: SwitchType) -> tuple[Switch, ...]:
    return tuple(Switch(f"{prefix}{i + 1}", tier, switch_type) for i in range(count))


def _servers(first_rack: int, racks: int, per_rack: int, server_type: ServerType) -> tuple[Server, ...]:
    return tuple(
        Server(f"h{i + 1}", first_rack + i // per_rack, server_type) for i in range(racks * per_rack)
    )


def fat_tree(k: int, switch_type: SwitchType, server_type: ServerType) -> Topology:
    if k < 2 or k % 2:
        raise InputError(f"a fat-tree needs an even k of 2 or more, not {k}")
    half = k // 2
    cores, racks = half * half, k * half
    check_size(cores + 2 * racks, racks * half, 2 * racks * half)
    links = []
    for pod, i, j in product(range(k), range(half), range(half)):
        agg = cores + pod * half + i
        links += [(i * half + j, agg), (agg, cores + racks + pod * half + j)]
    switches = (
        _row("core", "core", cores, switch_type)
        + _row("agg", "agg", racks, switch_type)
        + _row("tor", "tor", racks, switch_type)
    )
    return Topology(switches, _servers(cores + racks, racks, half, server_type), tuple(links))


def leaf_spine(
    leaves: int, spines: int, hosts: int, switch_type: SwitchType, server_type: ServerType
) -> Topology:
    """`hosts` counts the servers on each leaf."""
    if min(leaves, spines, hosts) < 1:
        raise InputError("a leaf-spine needs at least one leaf, one spine and one host on each leaf")
    check_size(leaves + spines, leaves * hosts, leaves * spines)
    switches = _row("spine", "core", spines, switch_type) + _row("leaf", "tor", leaves, switch_type)
    links = tuple(product(range(spines), range(spines, spines + leaves)))
    return Topology(switches, _servers(spines, leaves, hosts, server_type), links)


def rail_optimised(
    units: int, rails: int, spines: int, hosts: int, switch_type: SwitchType, server_type: ServerType
) -> Topology:
    """A unit has a leaf for each rail, and `hosts` servers that are linked to all its leaves."""
    if min(units, rails, spines, hosts) < 1:
        raise InputError("a rail-optimised cluster needs at least one unit, rail, spine and host")
    check_size(units * rails + spines, units * hosts, units * rails * spines)
    if rails > MAX_RAILS:
        raise InputError(f"{rails:,} rails are more than the limit of {MAX_RAILS}")
    fabric = leaf_spine(units * rails, spines, 1, switch_type, server_type)
    leaves = [spines + i // hosts * rails for i in range(units * hosts)]
    servers = tuple(
        Server(f"h{i + 1}", leaf, server_type, tuple(range(leaf + 1, leaf + rails)))
        for i, leaf in enumerate(leaves)
    )
    return Topology(fabric.switches, servers, fabric.links)
