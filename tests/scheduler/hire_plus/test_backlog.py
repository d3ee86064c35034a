"""A long queue is parked between rounds."""

from random import Random

from timelines import Run, plain
from tiny import on_servers

from hire.scheduler.plugins.flow_placement import FlowPlacer
from hire.scheduler.policies.hire_plus import HirePlus
from hire.sim.models.faults import Outage


def overload(jobs):
    """Four servers get several times what they can do, in six shapes. Some jobs have a later group."""
    random = Random(0)
    for number in range(jobs):
        sizes = {"count": random.choice([1, 3, 20]), "cores": random.choice([40, 100, 250])}
        job = plain(f"j{number}", 101 * number, random.randrange(500, 3000), **sizes)
        job.high_priority = number % 17 == 0
        if number % 5 == 0:
            on_servers(job, arrival=job.arrival + 4050).duration = 100
        yield job


def played(scratch, monkeypatch, short_queue):
    """The jobs' ends, and how many bids were made."""
    for module in ("framework.composition", "plugins.backlog"):
        monkeypatch.setattr(f"hire.scheduler.{module}.SHORT_QUEUE", short_queue)
    policy, bids = HirePlus(), []

    def allocate(*bid):
        bids.append(bid)
        return FlowPlacer.allocate(policy.placer, *bid)

    policy.placer.allocate = allocate
    scratch.mkdir()
    faults = iter([Outage(9000, 1, failed=True), Outage(12_000, 1, failed=False)])
    return Run(scratch, overload(80), policy=policy, faults=faults).rows("jobs", "job", "end_ms"), len(bids)


def test_parking_changes_no_decision_and_saves_most_bids(tmp_path, monkeypatch):
    ends, bids = played(tmp_path / "scanned", monkeypatch, short_queue=10**6)
    parked_ends, parked_bids = played(tmp_path / "parked", monkeypatch, short_queue=3)
    assert all(end for _, end in ends)
    assert parked_ends == ends
    assert parked_bids < bids / 3
