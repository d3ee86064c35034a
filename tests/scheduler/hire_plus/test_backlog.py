"""A long queue is parked between rounds."""

from random import Random

import pytest
from timelines import Run, plain
from tiny import on_servers

from hire.scheduler.plugins import near_placement
from hire.scheduler.policies.hire_plus import HirePlus
from hire.sim.models.faults import Outage


def overload(jobs):
    """Four servers get several times what they can do, in six shapes. Some jobs have a later group."""
    random = Random(0)
    for number in range(jobs):
        sizes = {"count": random.choice([1, 3, 20]), "cores": random.choice([40, 100, 250])}
        job = plain(f"j{number}", 101 * number, random.randrange(500, 3000), **sizes)
        job.tenant = f"t{number % 2}"
        job.high_priority = number % 17 == 0
        if number % 5 == 0:
            on_servers(job, arrival=job.arrival + 4050).duration = 100
        yield job


class Watched(HirePlus):
    """Counts its bids, and checks that no round leaves room in which a waiting task fits."""

    def __init__(self, parks):
        super().__init__()
        self.order.parks, self.bids, bid = parks, [], self.order._bid
        self.order._bid = lambda job, *more: self.bids.append(job) or bid(job, *more)

    def round(self, cluster, pending, now):
        decisions, draft = super().round(cluster, pending, now), cluster.draft()
        for placement in decisions.placements:
            draft.assume(*placement)
        waiting = {g.need: g for job in pending for g in job.waiting(now) if draft.unplaced(g)}
        assert not any(draft.fits(group).any() for group in waiting.values())
        return decisions


def played(scratch, parks):
    """The mean flow time, and how many bids were made."""
    scratch.mkdir()
    faults = iter([Outage(9000, 1, failed=True), Outage(12_000, 1, failed=False)])
    figures = Run(scratch, overload(40), policy=(policy := Watched(parks)), faults=faults).figures()
    assert figures["job_states"]["finished"] == 40
    return figures["mean_flow_time_s"], len(policy.bids)


def test_parking_leaves_no_room_idle_and_saves_most_bids(tmp_path, monkeypatch):
    monkeypatch.setattr(near_placement, "HOLD_AFTER_MS", 10**9)
    flow_time, bids = played(tmp_path / "scanned", parks=False)
    parked_flow_time, parked_bids = played(tmp_path / "parked", parks=True)
    assert parked_flow_time == pytest.approx(flow_time, rel=0.1)
    assert parked_bids < bids / 2
