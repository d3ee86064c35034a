"""Gang start and precedence."""

import numpy as np
import pytest
from timelines import Run, lasting, plain
from tiny import composite_of, on_servers, on_switches, random_cluster, random_job

from hire import SimConfig, simulate
from hire.scheduler.framework.loading import installed_policies, load_policy
from hire.scheduler.model import Gang, Job
from hire.sim.engine.loop import Rules
from hire.sim.models.faults import Outage

POLICIES = sorted(installed_policies().names)
INSTANT = Rules(think_ms=0)
HEADER = "job,group,arrival_s,duration_s,tasks,cores,"


@pytest.fixture
def run(tmp_path):
    """On four servers of 432 cores."""
    return lambda *jobs, policy="hire-plus", **more: Run(tmp_path, jobs, policy=load_policy(policy), **more)


@pytest.fixture
def play(tmp_path):
    def figures(text, **flags):
        (tmp_path / "trace.csv").write_text(HEADER + text)
        return simulate(SimConfig(trace=tmp_path / "trace.csv", topology="single", **flags))

    return figures


def gang(name, servers, arrival=0, ms=10_000):
    job = plain(name, arrival, ms, count=servers, cores=432)
    Gang(list(job.groups))
    return job


def ends(result):
    return {job: end and end // 1000 for job, end in result.rows("jobs", "job", "end_ms")}


def test_a_dag_takes_its_critical_path_only_with_precedence(play):
    dag = "mem_gb,parents\netl,map,0,60,40,1,2,\netl,reduce,0,90,4,2,8,map\n"
    assert play(dag, mu=0, think_time=0)["mean_flow_time_s"] == 90
    figures = play(dag, mu=0, think_time=0, precedence=True)
    assert (figures["mean_flow_time_s"], figures["job_slowdown"]["mean"]) == (150, 1)
    assert figures["latency_ms"]["p99"] == 0


def test_a_parallel_job_wider_than_the_cluster_is_rejected_but_for_the_published_model(play):
    wide = "parallel\nmpi,w,0,100,3840,1,true\n"
    (reason,) = play(wide)["rejected"]
    assert "start together" in reason
    assert play(wide, preset="paper")["job_states"]["finished"] == 1


def test_a_gang_takes_the_only_flavor_that_fits_whole_and_is_rejected_without_one(run):
    def job_with(name, switches):
        job = Job(name, 0)
        inc = [on_servers(job, 4, cores=432), on_switches(job, switches)]
        composite_of(job, server=[on_servers(job, 5, cores=432)], sharp=inc)
        Gang(list(job.groups))
        return lasting(1000, job)

    result = run(job_with("two switches", 2), job_with("one switch", 1), policy="yarn")
    assert result.rows("jobs", "state", "served") == [("rejected", 0), ("finished", 1)]


def test_a_cycle_is_rejected_and_a_child_of_an_endless_group_never_arrives(run):
    def chain(name):
        job = Job(name, 0)
        parent = on_servers(job)
        parent.links = [on_servers(job)]
        return job

    cycle = chain("cycle")
    cycle.groups[1].links = [cycle.groups[0]]
    result = run(cycle, chain("endless"), rules=Rules(precedence=True))
    assert result.rows("jobs", "state") == [("rejected",), ("running",)]
    assert result.rows("groups", "job", "group") == [("endless", "g0")]


@pytest.mark.parametrize("policy", POLICIES)
def test_gangs_that_fit_only_alone_take_turns(run, policy):
    result = run(gang("a", 3), gang("b", 3), gang("whole", 4, 1000), policy=policy, rules=INSTANT)
    assert ends(result) == {"a": 10, "b": 20, "whole": 30 + policy.startswith("yarn")}  # it delays
    assert result.rows("groups", "run_ms", "slowdown") == [(10_000, 1)] * 3


def test_tasks_placed_early_wait_for_the_last(run):
    first, follower = gang("slowly placed", 4), plain("follower", 5000, cores=432)
    result = run(first, follower, policy="k8", rules=Rules(think_ms=1000))
    assert result.rows("jobs", "end_ms")[0] == (14_000,)
    assert result.rows("groups", "latency_ms")[1][0] >= 10_000


def test_narrow_gangs_pass_a_wide_one_until_it_is_overdue(run):
    stream = [gang(f"narrow {n}", 2, 100_000 * n + 1, ms=150_000) for n in range(12)]
    result = run(stream[0], gang("wide", 4, 2), *stream[1:], rules=INSTANT)
    assert (ends(result)["narrow 6"], ends(result)["wide"], ends(result)["narrow 7"]) == (750, 760, 910)


def test_a_gang_that_residents_keep_out_blocks_nobody(run):
    jobs = plain("resident", ms=None, cores=432), gang("wide", 4, 1000), gang("late", 2, 10**6)
    assert dict(run(*jobs).rows("jobs", "job", "state")) == {
        "resident": "running",
        "wide": "waiting",
        "late": "finished",
    }


@pytest.mark.parametrize(
    ("policy", "first"), [("yarn", "long"), ("hire-plus", "short"), ("flow-time", "short")]
)
def test_a_policy_may_order_the_gangs(run, policy, first):
    jobs = gang("running", 4), gang("long", 4, 1000, ms=50_000), gang("short", 4, 2000)
    assert run(*jobs, policy=policy).rows("jobs", "job")[1] == (first,)


@pytest.mark.parametrize("policy", ["hire", "flow-time", "yarn"])
def test_a_gang_that_loses_a_task_starts_again_whole(run, policy):
    faults = iter([Outage(5000, 0, failed=True), Outage(7000, 0, failed=False)])
    result = run(gang("g", 4), policy=policy, faults=faults, rules=INSTANT)
    assert (ends(result), result.rows("groups", "lost", "started")) == ({"g": 17}, [(4, 4)])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", [1, 3])
def test_random_dags_of_gangs_keep_their_order_and_drain(run, policy, seed):
    random, cluster = np.random.default_rng(seed), random_cluster(seed)
    jobs = [lasting(int(random.integers(1, 5000)), random_job(random, cluster, 700 * i)) for i in range(8)]
    links = []
    for job in (jobs := [job for job in jobs if job.groups]):
        stages = [[group] for group in job.groups if group.flavor is None]
        stages += [[group for flavor in c.flavors for group in flavor.groups] for c in job.composites]
        for position, stage in enumerate(stages):
            children = [child for later in stages[position + 1 :] if random.random() < 0.5 for child in later]
            for group in stage:
                group.links, group.filters, group.allowed = children, (), None
                links += [((job.name, group.name), (job.name, child.name)) for child in children]
            if random.random() < 0.5:
                Gang(stage)
    result = run(*jobs, policy=policy, cluster=cluster, rules=Rules(precedence=True))
    states = result.figures()["job_states"]
    assert (states["waiting"], states["running"]) == (0, 0)
    assert result.left_nothing()
    rows = result.rows("groups", "job", "group", "dead", "arrival_ms", "latency_ms", "duration_ms")
    times = {(job, group): times for job, group, dead, *times in rows if not dead}
    held = [sum(times[parent]) <= times[child][0] for parent, child in links if {parent, child} <= set(times)]
    assert held
    assert all(held)
