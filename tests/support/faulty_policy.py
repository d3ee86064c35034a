"""A first-fit policy that misbehaves when it meets a request whose name says how."""

import sys
import threading
from typing import ClassVar

import numpy as np

from hire.policies import Decisions, Placement


class Faulty:
    entered: ClassVar = threading.Event()
    release: ClassVar = threading.Event()

    def __init__(self):
        self.seen = []

    def on_arrival(self, job):
        if job.name == "arrival":
            raise LookupError("no such tenant")
        while job.name == "endless-arrival":
            pass

    def on_placement(self, group, machines, start):
        if group.job.name == "placement":
            raise LookupError("no such group")

    def on_departure(self, job):
        if job.name == "departure":
            raise LookupError("no such job")

    def round(self, cluster, pending, now):
        jobs, draft = {job.name: job for job in pending}, cluster.draft()
        for job in pending:
            for composite in job.composites:
                any(map(draft.assume_whole, composite.flavors))
        decisions = Decisions(list(draft.placements))
        if "raises" in jobs:
            return 1 / 0
        if "exits" in jobs:
            sys.exit(3)
        if "nothing" in jobs:
            return None
        if "prints" in jobs:
            print("deciding " * 50_000)
        if "slow" in jobs:
            self.entered.set()
            self.release.wait()
        while "endless" in jobs:
            pass
        if "overdraws" in jobs:
            group = jobs["overdraws"].groups[0]
            decisions.placements.append(Placement(group, np.zeros(1, int)))
        if "meddles" in jobs:
            decisions.restarts += self.seen[:1]
        if "both" in jobs:
            decisions.choices.clear()
            decisions.placements += [Placement(jobs["both"].groups[-1], np.zeros(1, int))]
        if "crowd" in jobs and len(jobs) > 1:
            raise OverflowError("one at a time")
        self.seen += pending
        return decisions
