"""A policy that moves at once: all else down while a request of high priority is there, and otherwise up."""

from hire.scheduler.model import Decisions, Move


class Shuttle:
    makes_moves = True

    def __init__(self):
        self.jobs, self.rounds = {}, 0
        self.script = None
        """If set: (jobs by name, decisions), which may change the next round's answer."""

    def on_placement(self, group, machines, start):
        self.jobs[group.job] = None

    def on_departure(self, job):
        self.jobs.pop(job, None)

    def round(self, cluster, pending, now):
        draft, moves = cluster.draft(), []
        urgent = any(job.high_priority for job in [*pending, *self.jobs])
        for composite in (c for job in self.jobs if not job.high_priority for c in job.composites):
            source = composite.chosen
            if composite.movable and source.inc == urgent:
                targets = (flavor for flavor in composite.flavors if flavor.inc != urgent)
                if target := next(filter(draft.assume_whole, targets), None):
                    moves.append(Move(source, draft.placements[-len(target.groups) :], "it was its turn"))
                    for group in source.groups:
                        draft.pool(group).book(group, group.running, -1)
        moved = len(draft.placements)
        for composite in (composite for job in pending for composite in job.composites):
            if not any(group.started for flavor in composite.flavors for group in flavor.groups):
                any(map(draft.assume_whole, sorted(composite.flavors, key=lambda flavor: not flavor.inc)))
        decisions = Decisions(draft.placements[moved:], backoff_ms=25_000, moves=moves)
        self.rounds += 1
        if script := self.script:
            self.script = None
            script({job.name: job for job in self.jobs}, decisions)
        return decisions


def urgent(name="urgent", sram="22MB", **more):
    """A request of high priority for a whole switch, which starts no task."""
    tree = {"template": "aggregator", "implementations": {"sharp": {"sram": sram, **more}}}
    return {"name": name, "priority": "high", "composites": {"x": tree}}
