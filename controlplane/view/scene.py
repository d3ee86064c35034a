"""A scene: the cluster at one time, as the page draws it. Each section maps names to plain data.

| Section | Has | With |
| requests | Each that is shown | Its narrated status, `condition`, `marks` and `links` |
| switches | Those that hold something or are out of use | `state`, `used`, `shared` and `parts` |
| servers | The same | `state`, the dead switch that it is `behind`, and reserved `cpu` and `mem` |
| links | Those that are cut | Their two ends |
| counts | Each condition | How many requests are in it, shown or not |
| hidden | The requests that are not shown | True |
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from hire.common.types import Json
from hire.common.units import CORE
from hire.controlplane.view.paths import paths
from hire.scheduler.live.explanation import narrate
from hire.scheduler.live.report import amounts, describe_switches
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.model.ledger import Cluster
from hire.topologies.graph import Topology

REQUESTS_SHOWN = 100
_UNDER_WAY = ("waiting for a round", "being placed")
_SETTLED = ("live", "placed")

Scene = dict[str, Json]


def describe_cluster(cluster: Cluster) -> Json:
    """What no scene changes."""
    topology = cluster.topology
    return {
        "switches": {
            name: {"tier": switch["tier"], "capacity": switch["capacity"]}
            for name, switch in describe_switches(cluster).items()
        },
        "servers": {
            server.name: {
                "switch": topology.switches[server.switch].name,
                "cpu": server.type.cpu / CORE,
                "mem": server.type.mem,
            }
            for server in topology.servers
        },
        "links": [[topology.switches[end].name for end in link] for link in topology.links],
    }


def condition(request: Json) -> str:
    """One word or two for how it fares, from its status."""
    composites = request["composites"].values()
    if request["state"] == "pending":
        return (
            "set aside" if request["error"] else "placing" if request["reason"] in _UNDER_WAY else "waiting"
        )
    if request["state"] != "placed" or "live" not in request:
        return str(request["state"])
    if any(move["under_way"] for move in request.get("moves", ())):
        return "moving"
    if request["live"]:
        return "degraded" if any(each["missing_switches"] for each in composites) else "live"
    if request["reason"] == "being removed":
        return "leaving"
    if any(each["unavailable"] for each in composites):
        return "unavailable"
    return "recovering" if request["live_at"] else "installing"


def marks(request: Json) -> list[str]:
    """What a healthy condition would hide."""
    composites = request["composites"].values()
    found = ["data lost"] if any(each.get("state_lost") for each in composites) else []
    if any(each["fell_back_from"] for each in composites):
        found.append("partly fell back" if any(each["switches"] for each in composites) else "fell back")
    return found


def scene_of(
    scheduler: LiveScheduler,
    status: Json,
    routes: Topology,
    down: Collection[int] = (),
    ended: Sequence[Json] = (),
) -> Scene:
    """`status` is a report, a controller's or the scheduler's own. `routes` has the links that work."""
    conditions = {request["name"]: condition(request) for request in status["requests"]}
    # If there are too many, those in trouble and then the newest.
    shown = set(sorted(conditions, key=lambda name: conditions[name] not in _SETTLED)[-REQUESTS_SHOWN:])
    requests = {request["name"]: _ended(request) for request in ended}
    for request in status["requests"]:
        if (name := request["name"]) in shown:
            state = scheduler.requests[name]
            told = narrate(scheduler, state, _copy(request))
            for composite, described in told["composites"].items():
                described["template"] = state.request.composites[composite].template
            extras = {
                "condition": conditions[name],
                "marks": marks(told),
                "links": paths(state, told, routes, down),
            }
            requests[name] = told | extras
    return {
        "requests": requests,
        "switches": _switches(scheduler, status["switches"]),
        "servers": _servers(scheduler, status),
        "links": {" ".join(ends): ends for ends in status.get("broken_links", ())},
        "hidden": {name: True for name in conditions if name not in shown},
        "counts": dict(Counter(conditions.values())),
    }


def _copy(request: Json) -> Json:
    return request | {"composites": {name: dict(each) for name, each in request["composites"].items()}}


def _ended(request: Json) -> Json:
    """It holds no machine any more."""
    composites: Json = {
        name: {key: each[key] for key in ("implementation", "containers")} | {"switches": [], "servers": []}
        for name, each in request["composites"].items()
    }
    return request | {"composites": composites, "condition": request["state"], "marks": [], "links": []}


def _switches(scheduler: LiveScheduler, switches: Mapping[str, Json]) -> Json:
    parts: dict[int, list[Json]] = {}
    for state in scheduler.requests.values():
        for name, flavor in state.held.items():
            for group in (group for group in flavor.groups if group.on_switches):
                part = {"request": state.request.name, "composite": name, "service": flavor.name}
                for switch in group.running:
                    parts.setdefault(switch, []).append(part | amounts(*group.demand))
    return {
        name: {key: switch[key] for key in ("used", "shared", "services")}
        | {"state": switch.get("state", "up"), "reason": switch.get("reason"), "parts": parts.get(i, [])}
        for i, (name, switch) in enumerate(switches.items())
        if switch["services"] or switch.get("state", "up") != "up"
    }


def _servers(scheduler: LiveScheduler, status: Json) -> Json:
    """Summed over what requests hold, since the ledger shows a dead server as full."""
    topology, dead = scheduler.cluster.topology, set(status.get("dead_servers", ()))
    servers: Json = {}
    for each in (each for each in topology.servers if each.name in dead):
        switch = topology.switches[each.switch].name
        behind = switch if status["switches"][switch].get("state") == "down" else None
        servers[each.name] = {"state": "down", "behind": behind, "cpu": 0, "mem": 0}
    for state in scheduler.requests.values():
        for group in (g for flavor in state.held.values() for g in flavor.groups if not g.on_switches):
            for i, tasks in group.running.items():
                server = servers.setdefault(
                    scheduler.cluster.servers.names[i], {"state": "up", "cpu": 0, "mem": 0}
                )
                server["cpu"] += tasks * group.demand[0] / CORE
                server["mem"] += tasks * group.demand[1]
    return servers
