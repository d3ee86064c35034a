"""A policy that moves running composites: `hire up --policy shuttle.py`."""

from hire.policies import Decisions, Move


class Shuttle:
    """While a request of high priority is there, all others run on servers. Otherwise they move up."""

    makes_moves = True

    def __init__(self):
        self.running = {}

    def on_placement(self, group, machines, start):
        self.running[group.job] = None

    def on_departure(self, job):
        self.running.pop(job, None)

    def round(self, cluster, pending, now):
        draft, moves = cluster.draft(), []
        urgent = any(job.high_priority for job in [*pending, *self.running])
        for composite in (c for job in self.running if not job.high_priority for c in job.composites):
            source = composite.chosen
            if composite.movable and source and source.runs_whole and source.inc == urgent:
                targets = (flavor for flavor in composite.flavors if flavor.inc != urgent)
                if target := next(filter(draft.assume_whole, targets), None):
                    reason = "a request of high priority came" if urgent else "the switches had room"
                    moves.append(Move(source, draft.placements[-len(target.groups) :], reason))
                    for group in source.groups:
                        draft.pool(group).book(group, group.running, -1)
        moved = len(draft.placements)
        for job in pending:
            for group in draft.waiting(job, now):
                draft.assume(group, draft.first_fit(group))
        placements = [placement for placement in draft.placements[moved:] if len(placement.machines)]
        return Decisions(placements, backoff_ms=1000, moves=moves)
