"""Smallest job first: hire sim --policy smallest_first.py --option guess-s=30"""


class SmallestFirst:
    """Serves the job with the least work first, on the first machines that have room."""

    def __init__(self, guess_s: float = 60):
        self.guess_ms = 1000 * guess_s  # for a group that states no duration

    def round(self, cluster, pending, now):
        def work(job):
            waiting = [group for group in job.waiting(now) if not group.on_switches]
            return sum(g.unplaced * g.demand[0] * (g.duration or self.guess_ms) for g in waiting)

        draft = cluster.draft()
        for job in sorted(pending, key=work):
            for group in draft.waiting(job, now):
                draft.assume(group, draft.first_fit(group))
        return draft.decisions()
