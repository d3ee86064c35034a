"""Why a request is where it is: what was true when it was placed, and what is true now."""

from collections.abc import Iterator

import numpy as np

from hire.common.types import Ints, Json
from hire.common.units import format_size
from hire.common.words import listed, sentence
from hire.scheduler.live.obstacles import PRESENT
from hire.scheduler.live.reasons import first_shortage, whereabouts
from hire.scheduler.live.report import amounts, describe_request
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.live.screening import shortage
from hire.scheduler.live.state import RequestState
from hire.scheduler.model.jobs import SERVER, Composite, Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.model.pools import INSTANCES
from hire.scheduler.requests.expansion import expand

NEAREST = 5


def narrate(scheduler: LiveScheduler, state: RequestState, status: Json | None = None) -> Json:
    """The request's `status`, by default the scheduler's own, with sentences about each composite."""
    cluster, request = scheduler.cluster, state.request
    status = status or describe_request(state, cluster.topology)
    wanting = {}
    for name, described in status["composites"].items():
        placed, reasons = state.assignments.get(name), state.reasons.get(name)
        reasons = reasons if reasons and reasons.assignment == placed else None
        services = [each for each in request.composites[name].implementations if each != SERVER]
        # A journal from before there were reasons has only the note.
        noted = [sentence(described["reason"])] if described["reason"] else []
        described |= {
            "where": whereabouts(described) if placed else None,
            "fell_back_from": services if placed and placed.implementation == SERVER else [],
            "placed_at": reasons.at if reasons else None,
            "then": list(reasons.sentences) if reasons else noted,
            "costs": [
                {"machine": machine, "terms": terms} for machine, terms in (reasons.costs if reasons else ())
            ],
            "now": [],
            "troubles": list(troubles(described)),
        }
        if state.phase != "rejected" and (described["fell_back_from"] or not placed):
            wanting[name] = [each for each in state.viable[name] if each.switches or not placed]
    for fresh in expand(request, wanting, cluster, 0, scheduler.avoided(state)).composites if wanting else ():
        described = status["composites"][fresh.name]
        stays = [f"It will not be moved: {cause}"] if (cause := described.get("unmovable")) else []
        described["now"] = list(map(sentence, [*_now(state, fresh, cluster), *stays]))
    # Whether `reason` only repeats what a composite's sentences say.
    openings = tuple(f"{name}{verb}" for name in request.composites for verb in (": ", " is unavailable: "))
    status["cause_told"] = state.phase != "rejected" and (status["reason"] or "").startswith(openings)
    status["moved"] = [{"at": move["at"], "text": tell_move(move)} for move in status["moves"]]
    return status


def change_in_place(move: Json) -> str:
    """Of a move that keeps its switches, such as "from 6MB to 9MB of SRAM on tor1"."""
    before, after = (format_size(move[end]["sram_bytes"]) for end in ("from", "to"))
    if before == after:
        return f"to a new instance of {whereabouts(move['to'])}"
    return f"from {before} to {after} of SRAM on {listed(move['to']['switches'])}"


def tell_move(move: Json) -> str:
    """One of a status's `moves`."""
    ends = move["from"], move["to"]
    source, target = (whereabouts(end | {"servers": []} if end["switches"] else end) for end in ends)
    verb = "was to move" if move["error"] else "is moving" if move["under_way"] else "moved"
    way = f"{verb} from {source} to {target}"
    if move["from"]["switches"] and move["from"]["switches"] == move["to"]["switches"]:
        way = f"{verb} {change_in_place(move)}"
    told = sentence(f"{move['composite']} {way}, because {move['reason']}")
    if move["error"]:
        return f"{told} That failed: {sentence(move['error'])}"
    return told if move["pause_ms"] is None else f"{told} It stood still for {move['pause_ms']:,} ms."


def troubles(composite: Json) -> Iterator[str]:
    """What is wrong with a composite, from its status."""
    if composite.get("state_lost"):
        yield "Its data was lost in a failure."
    if missing := composite.get("missing_switches"):
        left = listed(switch for switch in composite["switches"] if switch not in missing)
        yield f"It is degraded: it has lost {listed(missing)}, and runs on {left} until a switch has room."
    if unavailable := composite.get("unavailable"):
        yield sentence(f"It is unavailable: {unavailable['reason']}")
    if crashes := composite.get("crashes"):
        yield sentence(f"A server task crashed: {crashes['error']}")


def _now(state: RequestState, fresh: Composite, cluster: Cluster) -> Iterator[str]:
    for flavor in fresh.flavors:
        if lacking := first_shortage(state, flavor, cluster, PRESENT):
            yield lacking
        elif flavor.inc:
            switches = (cluster.switches.names[i] for i in np.flatnonzero(cluster.fits(flavor.groups[0])))
            yield f"{flavor.name} would fit: there is room on {listed(switches, 3)}"
        else:
            yield "The servers have room for it"


def explain(scheduler: LiveScheduler, state: RequestState, status: Json | None = None) -> Json:
    """`narrate`, and as figures what each other flavor would need of the nearest switches."""
    cluster, request = scheduler.cluster, state.request
    topology = cluster.topology
    explanation = narrate(scheduler, state, status)
    racks = topology.racks[[server for placed in state.assignments.values() for server in placed.servers]]
    # [switch]: from the request's nearest server, or from any while it has none
    hops = topology.distances[racks if len(racks) else topology.racks].min(axis=0) + 1
    options = {
        name: list(composite.implementations.values()) for name, composite in request.composites.items()
    }
    for composite in expand(request, options, cluster, 0, scheduler.avoided(state)).composites:
        described = explanation["composites"][composite.name]
        described["alternatives"] = [
            {
                "implementation": flavor.name,
                "shortage": shortage(flavor, cluster),
                "nearest": _nearest(flavor.groups[0], cluster, hops) if flavor.inc else [],
            }
            for flavor in composite.flavors
            if flavor.name != described["implementation"]
        ]
    return explanation


def _nearest(group: Group, cluster: Cluster, hops: Ints) -> list[Json]:
    """As things stand now. Switches that the request's constraints allow come first."""
    causes, charge = (
        cluster.obstacles(group),
        cluster.switches.charge(group, np.arange(len(hops)))[:INSTANCES].T,
    )
    assert group.allowed is not None
    return [
        {
            "switch": cluster.topology.switches[i].name,
            "hops": int(hops[i]),
            "obstacles": [cause for cause, switches in causes.items() if switches[i]],
            "needs": amounts(*charge[i]),
            "free": amounts(*cluster.switch_free[i]),
        }
        for i in np.lexsort((hops, ~group.allowed))[:NEAREST].tolist()
    ]
