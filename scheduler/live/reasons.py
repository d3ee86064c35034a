"""Why a composite was placed where it is, written down at that moment, since the ledger moves on."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hire.common.types import Json
from hire.common.units import counted
from hire.common.words import listed, sentence
from hire.scheduler.live.isolation import EXPLAINED_MACHINES
from hire.scheduler.live.nearness import Nearness
from hire.scheduler.live.obstacles import DOWN, PAST, Obstacles, Tense
from hire.scheduler.live.screening import shortage
from hire.scheduler.model.jobs import Composite, Flavor, Terms
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.requests.expansion import Assignment, expand

if TYPE_CHECKING:
    from hire.scheduler.live.scheduler import LiveScheduler
    from hire.scheduler.live.state import RequestState

_PREFERENCE = "the policy preferred servers"
_TERMS = {
    "context": "starting the service there",
    "scarcity": "taking room that others may need",
    "crowding": "how full it is",
    "interference": "slowing its neighbours",
    "span": "the racks or switches that it spans",
}
"""What the costs of our own policies are for. Any other goes by its name."""


@dataclass(frozen=True)
class Reasons:
    """What was true when one composite got its assignment."""

    assignment: Assignment
    at: int
    sentences: tuple[str, ...]
    costs: tuple[tuple[str, Terms], ...]
    """Machines' names, each with the costs by which the policy chose it."""


def whereabouts(place: Json) -> str:
    """Such as "netcache on tor1, with servers on h1 and h2". `place` has the keys of a composite's status."""
    switches = listed(name for name in place["switches"] if name not in place.get("missing_switches", ()))
    servers = listed(place["servers"])
    if not switches:
        return f"servers on {servers}"
    return f"{place['implementation']} on {switches}" + (f", with servers on {servers}" if servers else "")


def note_reasons(
    scheduler: "LiveScheduler",
    state: "RequestState",
    composites: Collection[str],
    now: int,
    because: str = "",
) -> None:
    """Fills in `reasons` and `notes` for composites that have just been assigned, or moved `because`."""
    cluster, placing = scheduler.cluster, state.attempt.composites if state.attempt else ()
    refusals = {c.name: {f.name: f.refusal for f in c.flavors if f.refusal} for c in placing}
    options = {name: state.viable[name] for name in composites}
    for fresh in expand(state.request, options, cluster, now, scheduler.avoided(state)).composites:
        name, refused = fresh.name, refusals.get(fresh.name, {})
        if because:
            refused = {flavor.name: because for flavor in fresh.flavors}
        state.notes.pop(name, None)
        if not state.held[name].inc and (
            causes := _why_on_servers(fresh, cluster, refused) + state.ruled_out[name]
        ):
            state.notes[name] = "; ".join(causes)
        costs = tuple(
            (cluster.pool(group).names[machine], terms)
            for group in state.held[name].groups
            for machine, terms in [
                item for item in state.terms.get(group, {}).items() if item[0] in group.running
            ][:EXPLAINED_MACHINES]
        )
        sentences = [
            *_former_place(scheduler, state, name, because),
            *_other_flavors(state, fresh, cluster, refused),
            *_choice_of_machines(state, fresh, cluster),
            *_further_costs(costs),
        ]
        state.reasons[name] = Reasons(state.assignments[name], now, tuple(map(sentence, sentences)), costs)


def _why_on_servers(fresh: Composite, cluster: Cluster, refused: Mapping[str, str]) -> list[str]:
    return [
        shortage(flavor, cluster) or f"{flavor.name} was passed over: {refused.get(flavor.name, _PREFERENCE)}"
        for flavor in fresh.flavors
        if flavor.inc
    ]


def _former_place(
    scheduler: "LiveScheduler", state: "RequestState", name: str, because: str
) -> Iterator[str]:
    if (earlier := state.reasons.get(name)) is None:
        return
    cluster, before = scheduler.cluster, earlier.assignment
    closed = [
        (cause, [cluster.switches.names[i] for i in before.switches if i in switches])
        for cause, switches in scheduler.avoided(state).items()
    ]
    closed.append((DOWN, [cluster.servers.names[i] for i in set(before.servers) & cluster.cordoned]))
    because = because or listed(
        f"{listed(sorted(names))} {'was' if len(names) == 1 else 'were'} {cause}"
        for cause, names in closed
        if names
    )
    place = {
        "implementation": before.implementation,
        "switches": [cluster.switches.names[i] for i in before.switches],
        "servers": [cluster.servers.names[i] for i in before.servers],
    }
    ran = f"Before, it ran as {whereabouts(place)}"
    yield f"{ran}. It was moved because {because}" if because else ran


def first_shortage(state: "RequestState", flavor: Flavor, cluster: Cluster, tense: Tense) -> str | None:
    """Why the flavor, which has nothing placed, does not fit by itself. None if it does."""
    if excess := cluster.over_quota(flavor.groups):
        return excess
    for group in flavor.groups:
        if not cluster.holds(group):
            name, kind = flavor.composite.name, group.on_switches
            nearness = Nearness(state.request, name, state.assignments, kind, cluster.topology)
            return Obstacles(group, cluster, tense).shortage(nearness.total)
    return None


def _containers(flavor: Flavor, cluster: Cluster) -> str:
    group = flavor.groups[-1]
    if group.on_switches:
        return "no server"
    return f"{counted(group.count, 'container')} of {cluster.servers.describe(group.need, group)}"


def _other_flavors(
    state: "RequestState", fresh: Composite, cluster: Cluster, refused: Mapping[str, str]
) -> Iterator[str]:
    chosen = state.held[fresh.name]
    for flavor in fresh.flavors:
        if flavor.name == chosen.name:
            continue
        if not flavor.inc:
            alone, beside = _containers(flavor, cluster), _containers(chosen, cluster)
            saving = f"; {chosen.name} takes {'as much' if alone == beside else beside}"
            yield f"It was chosen over servers alone, which would take {alone}{saving}"
        elif lacking := first_shortage(state, flavor, cluster, PAST):
            yield lacking
        else:
            why = refused.get(
                flavor.name, f"the policy preferred {chosen.name}" if chosen.inc else _PREFERENCE
            )
            yield f"{flavor.name} had room, but was passed over: {why}"
    for cause in state.ruled_out[fresh.name]:
        yield cause.replace("even on an empty cluster", "Even on an empty cluster", cause.startswith("even"))


def _choice_of_machines(state: "RequestState", fresh: Composite, cluster: Cluster) -> Iterator[str]:
    """Of its switches, or else of its servers. The runner-up is the nearest that it did not get."""
    placed = state.assignments[fresh.name]
    group = next(flavor for flavor in fresh.flavors if flavor.name == placed.implementation).groups[0]
    chosen, names = list(dict.fromkeys(placed.switches or placed.servers)), cluster.pool(group).names
    nearness = Nearness(state.request, fresh.name, state.assignments, group.on_switches, cluster.topology)
    if nearness:
        verb = "is" if len(chosen) == 1 else "are"
        yield f"{listed(names[i] for i in chosen)} {verb} {nearness.describe(chosen)}"
    obstacles = Obstacles(group, cluster, PAST)
    others = np.setdiff1d(np.flatnonzero(obstacles.eligible), chosen)
    if not len(others):
        yield f"No other {cluster.pool(group).kind} meets what it asks for"
        return
    other = int(others[np.lexsort((~obstacles.fits[others], nearness.total[others]))[0]])
    lead = nearness.total[other] - nearness.total[chosen].max()
    how_near = "as near" if np.isclose(lead, 0) else "nearer" if lead < 0 else "further"
    if how_near != "as near" or (
        len(chosen) == 1 and nearness.describe([other]) != nearness.describe(chosen)
    ):
        how_near += f"{' in all' * (how_near == 'as near')} ({nearness.describe([other])})"
    opening = f"The runner-up, {names[other]}, "
    if not obstacles.fits[other]:
        yield (
            opening
            + (f"was {how_near}, {'and' if lead > 0 else 'but'} " if nearness else "")
            + obstacles.of(other)
        )
    elif how_near.startswith("further"):
        yield f"{opening}had room too, but was {how_near}"
    else:
        tasks = None if group.service is None else cluster.switches.service_tasks[group.service]
        shares = tasks is not None and not tasks[other] and bool((tasks[chosen] > 1).all())
        ending = f", but did not run {placed.implementation} yet" if shares else ""
        if not shares and how_near.startswith("nearer"):
            ending = ", so it was not distance that decided"
        yield opening + (f"was {how_near} and " if nearness else "") + f"had room too{ending}"


def _further_costs(costs: tuple[tuple[str, Terms], ...]) -> Iterator[str]:
    """Those on its first machine, but for `hops`, which is told in real hops."""
    for machine, terms in costs[:1]:
        counts = [
            f"{cost:,} for {_TERMS[name]}" if name in _TERMS else f"{cost:,} for “{name}”"
            for name, cost in terms.items()
            if cost and name != "hops"
        ]
        if counts:
            yield f"On {machine}, the policy counted a cost of {listed(counts, len(counts))}"
