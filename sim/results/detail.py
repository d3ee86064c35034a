"""The tables of `--detail`: where each task ran, why groups waited, and the faults. It changes nothing."""

import heapq
import json
from collections.abc import Iterable
from itertools import count

from hire.common.words import listed
from hire.scheduler.model import MOVE_PAUSE_MS, Cluster, Composite, Decisions, Flavor, Group, Job
from hire.scheduler.model.feasibility import count_each
from hire.scheduler.model.jobs import Terms
from hire.sim.engine.history import JobHistory
from hire.sim.engine.progress import Batch, Fate
from hire.sim.models.faults import Fault, LinkOutage, Slowness, SwitchOutage
from hire.sim.results.groups import Running
from hire.sim.results.store import Tables

FIRST_LOOK_MS = 1000
"""A group that still waits is looked at again after this long, and then whenever its wait has doubled."""
PASSED_OVER = "there was room for it, and the policy did not place it"
PAUSED = "no round is held while the servers are nearly full"
BEHIND_GANGS = "its gang is queued until all of it fits beside the gangs ahead"
NOT_PREFERRED = "it would have fitted, and the policy chose {} without giving a reason"


class _Notes:
    """What is remembered of a job until it is recorded."""

    def __init__(self) -> None:
        self.reasons: dict[Group | Flavor, str] = {}
        """The last that was written."""
        self.chosen: dict[Composite, Flavor] = {}
        self.terms: dict[tuple[Group, int], Terms] = {}
        self.moved_in: dict[Group, tuple[int, int]] = {}
        """When a move placed the group, and when its work went on."""
        self.look_at: int | None = None
        self.gang_look_at: dict[Group, int] = {}


class DetailRecorder:
    """Writes the tables `tasks`, `reasons` and `faults`."""

    def __init__(self, cluster: Cluster, tables: Tables) -> None:
        self._cluster = cluster
        self._tables = tables
        self._notes: dict[Job, _Notes] = {}
        self._looks: list[tuple[int, int, Job]] = []
        self._order = count()
        self._failed: set[tuple[str, str]] = set()
        self._decisions: Decisions | None = None
        """Of the round that is being carried out."""

    def decided(self, decisions: Decisions) -> None:
        """Before they are carried out."""
        self._decisions = decisions
        moved = (placement for move in decisions.moves for placement in move.placements)
        for group, machines in (*decisions.placements, *moved) if decisions.terms else ():
            for machine in set(machines.tolist()):
                if terms := decisions.terms.get((group, machine)):
                    self._of(group.job).terms[group, machine] = terms

    def changed(self, job: Job, now: int) -> None:
        """The job may have other groups waiting than before."""
        self._look_at(job, now)

    def look(self, now: int, paused: bool) -> None:
        """After a round has been carried out, or in place of one that a full cluster prevents."""
        decisions, self._decisions = self._decisions, None
        if decisions:
            self._choices(decisions, now)
        while (decisions or paused) and self._looks and self._looks[0][0] <= now:
            time, _, job = heapq.heappop(self._looks)
            if (notes := self._notes.get(job)) is None or notes.look_at != time:
                continue
            notes.look_at = None
            for group in (waiting := job.waiting(now)):
                otherwise = PASSED_OVER if decisions else PAUSED
                self._say(now, group, "waits", self._lack(group) or otherwise)
            if waiting:
                self._look_at(job, now + max(FIRST_LOOK_MS, now - max(group.arrival for group in waiting)))

    def gangs_wait(self, groups: Iterable[Group], now: int) -> None:
        """Their gangs were not admitted."""
        for group in groups:
            if now >= (due := self._of(group.job).gang_look_at).get(group, now):
                due[group] = now + max(FIRST_LOOK_MS, now - group.arrival)
                lack = self._lack(group)
                self._say(
                    now, group, "waits", f"its gang starts as one, and {lack}" if lack else BEHIND_GANGS
                )

    def ended(self, batch: Batch, fate: Fate, now: int) -> None:
        moves = self._decisions.moves if self._decisions and fate is Fate.KILLED else ()
        moved = any(batch.group in move.leaving for move in moves)
        self._tasks(batch, now, "moved" if moved else fate.name.lower())

    def fault(self, fault: Fault) -> None:
        cluster = self._cluster
        if isinstance(fault, Slowness):
            row = "slow", cluster.servers.names[fault.server], fault.factor != 1
        elif isinstance(fault, SwitchOutage):
            row = "switch", cluster.switches.names[fault.switch], fault.failed
        elif isinstance(fault, LinkOutage):
            row = "link", "-".join(cluster.topology.link_names[fault.link]), fault.failed
        else:
            row = "server", cluster.servers.names[fault.server], fault.failed
        kind, machine, failed = row
        if failed != ((kind, machine) in self._failed):  # the end of the faults repairs what is whole, too
            self._failed ^= {(kind, machine)}
            self._tables.add("faults", (fault.time, *row))

    def job(self, history: JobHistory, now: int, running: Running | None) -> None:
        """The job is being recorded, and is then forgotten."""
        job = history.job
        for group in job.groups:
            for batch in running(group) if running else ():
                self._tasks(batch, None, "running")
        stages = history.stages.of if history.stages and not history.stages.fault else {}
        for group, stage in stages.items():
            if stage.arrival < (min(stage.ready) if stage.ready else now) and not group.dead:
                others = (other for other in stages if stages[other] is not stage and not other.dead)
                if parents := [g.name for g in others if any(stages.get(to) is stage for to in g.links)]:
                    self._say(stage.arrival, group, "waits", f"it comes after {listed(parents)}")
        self._notes.pop(job, None)

    def _of(self, job: Job) -> _Notes:
        return self._notes.get(job) or self._notes.setdefault(job, _Notes())

    def _lack(self, group: Group) -> str | None:
        """`Cluster.why_not`, which names the flavor, for a row that names it already."""
        lack = self._cluster.why_not(group)
        return lack and "it" + lack.removeprefix(group.flavor.name if group.flavor else group.name)

    def _look_at(self, job: Job, time: int) -> None:
        if (notes := self._of(job)).look_at != time:
            notes.look_at = time
            heapq.heappush(self._looks, (time, next(self._order), job))

    def _choices(self, decisions: Decisions, now: int) -> None:
        """The flavors that the round refused, chose and gave up."""
        for move in decisions.moves:
            notes = self._of(move.source.groups[0].job)
            notes.chosen[move.source.composite] = move.target
            for group, _ in move.placements:
                notes.moved_in[group] = now, now + decisions.think_ms + MOVE_PAUSE_MS
        for flavor, reason in decisions.refusals.items():
            given_up = flavor.composite in decisions.fallbacks or flavor.groups[0].job in decisions.restarts
            self._say(now, flavor, "given-up" if given_up else "refused", reason)
        for group, _ in decisions.placements:
            if not group.unplaced and self._of(group.job).reasons.pop(group, False):
                self._row(now, group, "placed", None)
        flavors = [*decisions.choices, *(group.flavor for group, _ in decisions.placements if group.flavor)]
        composites = [*(flavor.composite for flavor in flavors), *decisions.fallbacks]
        for composite in (*composites, *(each for job in decisions.restarts for each in job.composites)):
            self._note_choice(composite, now)

    def _note_choice(self, composite: Composite, now: int) -> None:
        if (chosen := composite.chosen) is None or len(composite.flavors) == 1:
            return
        notes = self._of(chosen.groups[0].job)
        if (before := notes.chosen.get(composite)) is chosen:
            return
        notes.chosen[composite] = chosen
        for other in composite.flavors:
            if other is not chosen and other.inc and other not in notes.reasons:
                lack = next(filter(None, map(self._lack, other.groups)), None)
                if other is before:
                    self._say(now, other, "given-up", lack or "the policy gave no reason")
                else:
                    self._say(now, other, "refused", lack or NOT_PREFERRED.format(chosen.name))
        self._row(now, chosen, "chosen", None)

    def _say(self, now: int, subject: Group | Flavor, event: str, reason: str) -> None:
        reasons = self._of(subject.job if isinstance(subject, Group) else subject.groups[0].job).reasons
        if reasons.get(subject) != reason:
            reasons[subject] = reason
            self._row(now, subject, event, reason)

    def _row(self, now: int, subject: Group | Flavor, event: str, reason: str | None) -> None:
        names = _names(subject) if isinstance(subject, Group) else (*_names(subject.groups[0])[:3], None)
        self._tables.add("reasons", (now, *names, event, reason))

    def _tasks(self, batch: Batch, end: int | None, fate: str) -> None:
        group, notes = batch.group, self._of(batch.group.job)
        pool, start = self._cluster.pool(group), batch.start
        # A moved batch counts as started when its work would have begun in its new place.
        if (moved := notes.moved_in.get(group)) and start <= moved[1]:
            start = moved[0]
        amounts = group.demand if group.on_switches else group.need
        need = json.dumps(dict(zip(pool.resources, map(int, amounts), strict=False)))
        times = start, None if end is None else max(end, start)
        for machine, tasks in count_each(batch.machines).items():
            terms = notes.terms.get((group, machine))
            place = group.on_switches, pool.names[machine], tasks
            self._tables.add(
                "tasks", (*_names(group), *place, *times, fate, need, terms and json.dumps(terms))
            )


def _names(group: Group) -> tuple[str, str | None, str | None, str]:
    """Of its job, its composite, its flavor and itself."""
    composite, flavor = (group.flavor.composite.name, group.flavor.name) if group.flavor else (None, None)
    return group.job.name, composite, flavor, group.name
