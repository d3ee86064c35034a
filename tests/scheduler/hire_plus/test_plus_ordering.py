"""Who gets servers first under `hire-plus` and `sjf`, on four servers of 432 cores."""

import numpy as np
import pytest
from rounds import Rounds
from timelines import Run, plain
from tiny import MB, cluster_of, composite_of, on_servers, on_switches

from hire.scheduler.framework.loading import load_policy
from hire.scheduler.model import Gang, Job, Move, Placement
from hire.scheduler.plugins import near_placement
from hire.scheduler.policies.hire_plus import HirePlus
from hire.sim.models.estimates import Tenants


@pytest.fixture
def ends(tmp_path_factory):
    def ends(*jobs, policy="hire-plus", **options):
        jobs = sorted(jobs, key=lambda job: job.arrival)
        run = Run(tmp_path_factory.mktemp("run"), jobs, policy=load_policy(policy), **options)
        return dict(run.rows("jobs", "job", "end_ms"))

    return ends


def whole(name, arrival=0, ms=1000, count=4, **options):
    """A task fills a server."""
    return plain(name, arrival, ms, count=count, cores=400, **options)


@pytest.mark.parametrize("policy", ["hire-plus", "sjf"])
@pytest.mark.parametrize("gangs", [False, True])
def test_high_priority_goes_first_and_then_the_least_work(ends, policy, gangs):
    jobs = [whole("first"), whole("long", 200, 9000), whole("short", 300, 2000), whole("urgent", 400, 20_000)]
    jobs[-1].high_priority = True
    for job in jobs if gangs else ():
        Gang(job.groups)
    ended = ends(*jobs, policy=policy)
    assert sorted(ended, key=ended.get) == ["first", "urgent", "short", "long"]


def test_sjf_takes_a_flavor_that_fits_whole_and_otherwise_servers():
    jobs = [Job(name, 0) for name in "ab"]
    for job in jobs:
        composite_of(job, server=[on_servers(job)], sharp=[on_servers(job), on_switches(job, sram=20 * MB)])
    Rounds(load_policy("sjf"), cluster_of("single")).hold(jobs)
    assert [(job.composites[0].chosen.name, job.fully_placed) for job in jobs] == [
        ("sharp", True),
        ("server", True),
    ]


def test_a_stream_of_small_tasks_keeps_a_large_one_out_under_sjf_alone(ends, monkeypatch):
    monkeypatch.setattr(near_placement, "HOLD_AFTER_MS", 2000)

    def end(policy):
        stream = [plain(f"s{n}", 300 * n, ms=3000, cores=144) for n in range(100)]
        return ends(*stream, whole("large", 5000, count=1), policy=policy)["large"]

    assert end("hire-plus") < 15_000 < 30_000 < end("sjf")


class Understating(Tenants):
    """The tenant `liar` states a share of each true duration."""

    def __init__(self, share):
        self._share = share

    def submit(self, job):
        truth = {group: group.duration for group in job.groups}
        for group in truth if job.tenant == "liar" else ():
            group.duration = round(self._share * group.duration)
        return truth


def test_a_job_that_outruns_its_stated_duration_loses_its_place(ends):
    def order(true_ms):
        job = whole("staged", ms=true_ms, count=1, tenant="liar")
        on_servers(job, 12, cores=400, arrival=200).duration = true_ms
        jobs = job, whole("filler", 1, 15_000, 3), whole("rival", 300, 3000, 12, tenant="liar")
        tenants = Understating(1000 / true_ms)
        tenants.submit = lambda each: Understating.submit(tenants, each) if each is job else {}
        ended = ends(*jobs, tenants=tenants)
        return ended["rival"] < ended["staged"], ended["rival"]

    (kept_its_word, _), (overran, rival_end) = order(1000), order(60_000)
    assert (kept_its_word, overran) == (False, True)
    assert rival_end < 60_000


@pytest.mark.parametrize(("policy", "gains"), [("hire-plus", False), ("flow-time", False), ("sjf", True)])
def test_understating_does_not_pay(ends, policy, gains):
    def liars_mean_end(share):
        durations = np.random.default_rng(0).integers(2000, 8000, 40).tolist()
        jobs = [
            whole(f"j{n}", 1000 * n, ms, 2, tenant=("honest", "liar")[n % 2])
            for n, ms in enumerate(durations)
        ]
        ended = ends(*jobs, policy=policy, tenants=Understating(share))
        return np.mean([ended[job.name] for job in jobs[1::2]])

    honest = liars_mean_end(1)
    assert [liars_mean_end(share) < honest for share in (0.5, 0.1)] == [gains, gains]


def cache(tenant="default", sram=MB, ms=10_000):
    job = Job("j", 0, tenant=tenant)
    composite_of(job, server=[on_servers(job)], sharp=[on_servers(job), on_switches(job, sram=sram)])
    for group in job.groups:
        group.duration = ms
    return job


def test_the_time_left_follows_the_statement_until_it_is_overrun():
    policy, job = HirePlus(), cache()
    Rounds(policy, cluster_of("single")).hold([job])
    left = [policy.running.remaining_ms(job.composites[0].chosen, now) for now in (100, 5100, 100_100)]
    assert left == [pytest.approx(11_300, rel=0.01), pytest.approx(7000, rel=0.05), 100_000]


def test_a_moved_composite_keeps_its_progress():
    policy, job = HirePlus(), cache()
    rounds = Rounds(policy, cluster_of("single"))
    rounds.hold([job])
    server, inc = job.composites[0].flavors
    before = policy.running.remaining_ms(inc, 8000)
    move = Move(inc, [Placement(server.groups[0], np.array([0]))], "it was told to")
    policy._hooks["admit"].append(lambda round: round.decisions.moves.append(move))
    rounds.hold([job], 8000)
    assert policy.running.remaining_ms(server, 8000) == before < 6000


def test_switch_memory_counts_in_a_tenants_share():
    policy, cluster = HirePlus(), cluster_of("single")
    rounds, rich = Rounds(policy, cluster), cache("rich", 20 * MB)
    rounds.hold([])
    assert policy.fair_share.weight(rich) == 1
    rounds.hold([rich, whole("filler", count=3, tenant="other")])
    jobs = [whole(tenant, count=1, tenant=tenant) for tenant in ("rich", "poor")]
    rounds.hold(jobs)
    assert [job.fully_placed for job in jobs] == [False, True]
    assert policy.fair_share.weight(jobs[0]) < 1 < policy.fair_share.weight(jobs[1])
