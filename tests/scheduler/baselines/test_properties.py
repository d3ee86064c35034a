"""What holds for every rival, on random clusters and jobs. The ledger raises if it is overdrawn."""

import gc

import numpy as np
import pytest
from rounds import Rounds
from tiny import STORE, cluster_of, composite_of, on_servers, on_switches, random_cluster, random_job

from hire.scheduler.framework.loading import load_policy
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.model.jobs import Job
from hire.scheduler.requests.parsing import parse_request
from hire.sim.config import SimConfig
from hire.sim.engine.loop import Engine
from hire.sim.results.recorder import Recorder
from hire.sim.results.store import Tables
from hire.sim.run import simulate

RETROFITTED = ["k8", "k8-timeout", "yarn", "yarn-timeout", "sparrow", "sparrow-timeout", "coco"]
every_rival = pytest.mark.parametrize("name", [*RETROFITTED, "hire-simple"])


def random_run(name, seed, scratch):
    random, cluster = np.random.default_rng(seed), random_cluster(seed)
    cluster.switches.shared_per_task = seed % 3 > 0
    jobs = [job for n in range(8) if (job := random_job(random, cluster, 170 * n)).groups]
    for group in (group for job in jobs for group in job.groups):
        group.duration = int(random.choice([1, 40, 400]))
    scratch.mkdir()
    tables = Tables(scratch)
    Engine(cluster, load_policy(name), iter(jobs), Recorder(cluster, tables), 0).run()
    return cluster, jobs, tables


@every_rival
@pytest.mark.parametrize("seed", range(8))
def test_every_job_finishes_or_is_rejected_and_gives_all_back(name, seed, tmp_path):
    cluster, jobs, tables = random_run(name, seed, tmp_path / "run")
    rows = tables.scan("jobs").select("job", "state").collect().rows()
    assert sorted(job for job, _ in rows) == sorted(job.name for job in jobs)
    assert {state for _, state in rows} <= {"finished", "rejected"}
    assert (cluster.server_free == cluster.server_capacity).all()
    assert (cluster.switch_free == cluster.switch_capacity).all()


@every_rival
def test_the_same_seed_gives_the_same_rows(name, tmp_path):
    first, second = (random_run(name, 1, tmp_path / run)[2].scan("groups").collect() for run in "ab")
    assert len(first) and first.equals(second)


@pytest.mark.parametrize("name", RETROFITTED)
def test_withdrawn_jobs_are_never_placed_and_are_forgotten(name):
    random = np.random.default_rng(0)
    rounds = Rounds(load_policy(name), cluster_of("leaf-spine:3,2,2", None))
    jobs, placed = [], 0
    for now in range(0, 400 * 5000, 5000):
        job = Job("withdrawn", now)
        composite_of(
            job, server=[on_servers(job, 40, cores=50)], sharp=[on_switches(job, 3, sram=15_000_000)]
        )
        jobs.insert(random.integers(len(jobs) + 1), job)
        if len(jobs) > 4:
            rounds.withdraw(jobs.pop(random.integers(5)))
        pending = [job for job in jobs if job.is_pending(now)]
        decisions = rounds.hold(pending, now)
        assert {group.job for group, _ in decisions.placements} | set(decisions.restarts) <= set(pending)
        placed += len(decisions.placements)
    assert placed > 50
    del jobs, job, pending, decisions
    gc.collect()
    assert sum(type(each) is Job and each.name == "withdrawn" for each in gc.get_objects()) < 150


@pytest.mark.parametrize("seed", range(6))
def test_the_quick_tests_for_room_agree_with_the_ledger(seed):
    random, cluster = np.random.default_rng(seed), random_cluster(seed)
    cluster.switches.shared_per_task = seed % 2 > 0
    for group in (group for _ in range(40) for group in random_job(random, cluster, 0).groups):
        for _ in range(min(3, group.count)):
            fits = cluster.fits(group)
            assert [cluster.room_on(group, machine, 1) for machine in range(len(fits))] == fits.tolist()
            for switch in fits.nonzero()[0].tolist() if group.on_switches else ():
                assert cluster.fits_switch(group, switch)
                assert cluster.switches.has_slot(group.service, switch)
            cluster.claim(group, fits.nonzero()[0][:1])


def request(name, **implementations):
    composites = {"c": {"template": "cache", "implementations": implementations}}
    return parse_request({"name": name, "composites": composites}, STORE)


@every_rival
@pytest.mark.parametrize("topology", ["fat-tree:4", "leaf-spine:3,2,2"])
def test_live_requests_are_placed_by_the_policy_itself(name, topology):
    live = LiveScheduler(STORE.topology(topology, None), STORE, load_policy(name))
    small = {"switches": 2, "sram": "1MB"}
    requests = [
        request("only-core", netcache=small | {"locality": "core"}),
        request("two-services", netcache=small, distcache=small),
        request("either", netcache=small, server={"containers": 3, "cpu": 2, "mem": "1GB"}),
        request("cancelled", netcache=small),
    ]
    states = [live.submit(each, 0) for each in requests]
    live.round(0)
    live.cancel("cancelled", 0)
    now = rounds = 0
    while live.next_round is not None:
        live.round(now := live.next_round)
        rounds += 1
    assert [state.phase for state in states[:3]] == ["placed"] * 3
    assert now < 5000 and rounds < 100, "before the live layer's own timer, and without spinning"
    assert set(live.cluster.topology.tiers[list(states[0].assignments["c"].switches)]) == {0}


@pytest.mark.parametrize("name", ["k8-timeout", "coco"])
def test_equal_terms_charge_shared_demand_once(name, tmp_path):
    trace = tmp_path / "batch_task.csv"
    trace.write_text("".join(f"M1,1,j_{n},1,Terminated,{n},{n + 100},100,0.5\n" for n in range(1, 81)))
    published, equal = (
        simulate(SimConfig(trace=trace, topology="fat-tree:4", policy=name, start=0, equal_terms=terms))
        for terms in (False, True)
    )
    assert published["served_composites"] < equal["served_composites"]
