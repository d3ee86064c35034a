"""Servers that are slow or fail, tasks that slow one another, and copies."""

from importlib.metadata import entry_points
from itertools import takewhile

import numpy as np
import pytest
from timelines import Run, lasting, plain
from tiny import on_servers, random_cluster, random_job

from hire.scheduler.framework.loading import load_policy
from hire.scheduler.model.decisions import Copy, Decisions, Placement
from hire.scheduler.model.feasibility import OverdrawnError
from hire.sim.config import SimConfig
from hire.sim.models.faults import DAY_MS, Outage, Slowness, draw_faults

BUILT_IN = [entry.name for entry in entry_points(group="hire.policies") if entry.module.startswith("hire.")]


class Scripted:
    """Puts each job's tasks on the given servers at once. `copies` are (time, job, from, to)."""

    def __init__(self, copies=(), **servers):
        self.servers, self.copies = servers, list(copies)
        self.groups, self.heard = {}, []

    def round(self, cluster, pending, now):
        decisions = Decisions()
        for job in pending:
            group = self.groups[job.name] = job.groups[0]
            wanted = [server for server in self.servers[job.name] if cluster.fits(group)[server]]
            decisions.placements.append(Placement(group, np.array(wanted[: group.unplaced], dtype=int)))
        while self.copies and self.copies[0][0] <= now:
            _, name, *servers = self.copies.pop(0)
            decisions.copies.append(Copy(self.groups[name], *servers))
        decisions.wake_at = self.copies[0][0] if self.copies else None
        return decisions

    def ended(self, tasks):
        self.heard.append((tasks.machines.tolist(), tasks.start, tasks.end, tasks.finished))
        return False


@pytest.fixture
def run(tmp_path):
    def run(policy, *jobs, faults=None, **options):
        return Run(tmp_path, jobs, policy=policy, faults=faults and iter(faults), **options)

    return run


def test_a_task_is_slow_only_while_its_server_is(run):
    policy = Scripted(a=[0, 0, 1], b=[0])
    faults = [Slowness(200, 0, 4), Slowness(1000, 0, 1)]
    result = run(policy, plain("a", count=3), plain("b", 600), faults=faults)
    assert policy.heard == [([1], 0, 1000, True), ([0, 0], 0, 1600, True), ([0], 600, 1900, True)]
    assert result.rows("groups", "run_ms", "slowdown") == [(1400, 1.4), (1300, 1.3)]


def test_a_failed_server_loses_its_tasks_and_takes_none_until_it_is_repaired(run):
    policy = Scripted(a=[0, 0, 1])
    faults = [Outage(300, 0, True), Outage(400, 1, True), Outage(5000, 0, False), Outage(5500, 1, False)]
    result = run(policy, plain("a", count=3), faults=faults)
    assert policy.heard[:3] == [([0, 0], 0, 300, False), ([1], 0, 400, False), ([1], 300, 400, False)]
    assert result.rows("groups", "started", "lost", "run_ms") == [(3, 5, 1000)]
    assert result.rows("jobs", "end_ms") == [(6001,)]
    assert result.left_nothing()


def test_the_hook_is_asked_whenever_a_servers_tasks_change_and_multiplies_its_slowness(run):
    def crowding(server, tasks):
        asked.append((server, {group.job.name: count for group, count in tasks.items()}))
        return {group: sum(tasks.values()) for group in tasks if group.job.name == "a"}

    asked, policy = [], Scripted(a=[0, 1], b=[0, 0])
    jobs = plain("a", count=2), plain("b", 400, ms=300, count=2)
    run(policy, *jobs, faults=[Slowness(900, 0, 2)], slowdowns=crowding)
    assert asked == [(0, {"a": 1}), (1, {"a": 1}), (0, {"a": 1, "b": 2}), (0, {"a": 1}), (0, {"a": 1})]
    assert policy.heard == [([0, 0], 400, 700, True), ([1], 0, 1000, True), ([0], 0, 1500, True)]


def test_a_task_that_never_ends_has_a_slowdown_too(run):
    jobs = plain("service", ms=None), plain("batch", 1000, ms=1000)
    result = run(
        Scripted(service=[0], batch=[0]),
        *jobs,
        end=4000,
        slowdowns=lambda _, tasks: dict.fromkeys(tasks, len(tasks)),
    )
    assert result.rows("groups", "run_ms", "slowdown") == [(2000, 2), (None, 4 / 3)]


@pytest.mark.parametrize(
    ("faults", "ends", "lost"),
    [
        ([Slowness(0, 0, 5)], [([0], 0, 1500, False), ([1], 500, 1500, True)], 0),
        (None, [([1], 500, 1000, False), ([0], 0, 1000, True)], 0),
        ([Outage(700, 0, True)], [([0], 0, 700, False), ([1], 500, 1500, True)], 1),
        ([Outage(700, 1, True)], [([1], 500, 700, False), ([0], 0, 1000, True)], 1),
    ],
    ids=["the copy wins", "the original wins", "the original is lost", "the copy is lost"],
)
def test_the_first_of_two_twins_to_finish_ends_the_task(run, faults, ends, lost):
    policy = Scripted([(500, "a", 0, 1)], a=[0])
    result = run(policy, plain("a"), faults=faults)
    assert policy.heard == ends
    assert result.rows("groups", "started", "copies", "lost", "run_ms") == [(1, 1, lost, ends[-1][2])]
    assert (result.figures()["copies"], result.figures()["lost_tasks"]) == (1, lost)
    assert result.left_nothing()


def test_a_task_runs_again_if_both_twins_are_lost(run):
    policy = Scripted([(500, "a", 0, 1)], a=[0, 2])
    result = run(policy, plain("a"), faults=[Outage(600, 0, True), Outage(700, 1, True)])
    assert policy.heard[-1] == ([2], 700, 1700, True)
    assert result.left_nothing()


def test_a_copy_takes_resources_and_only_one_task_of_a_batch(run):
    policy = Scripted([(500, "a", 0, 1)], a=[0, 0], b=[1])
    jobs = plain("a", count=2, cores=200), plain("b", 600, cores=300)
    assert run(policy, *jobs, faults=[Slowness(0, 0, 5)]).rows("jobs", "end_ms") == [(2500,), (5000,)]


@pytest.mark.parametrize(
    ("copies", "message"),
    [([(5, "a", 0, 1), (6, "a", 0, 2)], "no task without"), ([(5, "a", 0, 0)], "short of CPU")],
)
def test_a_copy_needs_an_original_and_room(run, copies, message):
    with pytest.raises(OverdrawnError, match=message):
        run(Scripted(copies, a=[0]), plain("a", cores=300))


def test_a_learner_may_ask_for_a_round_while_nothing_is_pending(run):
    policy = Scripted(a=[0], b=[0])
    policy.ended = lambda tasks: tasks.group.job.name == "a"
    assert run(policy, plain("a"), plain("b", ms=2000)).rows("rounds", "time_ms") == [(0,), (1000,)]


def test_faults_come_at_the_rates_asked_for_and_only_the_seed_decides_them():
    def day(**flags):
        faults = draw_faults(SimConfig(slow=0.2, failures=12, fault_time="10m", **flags), 50, 0)
        return list(takewhile(lambda fault: fault.time < DAY_MS, faults))

    faults = day()
    assert faults == day(policy="yarn") != day(seed=1)
    slow = sum((DAY_MS - f.time) * (1 if f.factor > 1 else -1) for f in faults if isinstance(f, Slowness))
    assert slow / DAY_MS / 50 == pytest.approx(0.2, rel=0.1)
    assert sum(isinstance(f, Outage) and f.failed for f in faults) / 50 == pytest.approx(11, rel=0.1)
    assert draw_faults(SimConfig(), 50, 0) is None


def test_faults_go_on_for_as_long_as_a_long_task_runs(run):
    faults = [Slowness(DAY_MS // 2, 0, 3)]
    assert (
        run(Scripted(a=[0]), plain("a", ms=DAY_MS), faults=faults).rows("jobs", "end_ms")[0][0]
        > 1.99 * DAY_MS
    )


def test_faults_cease_in_the_end_so_that_even_a_hopeless_task_finishes(run):
    faults = draw_faults(SimConfig(failures=1440, fault_time=1), 4, 0)
    result = run(Scripted(a=[0], b=[1]), plain("a", ms=DAY_MS), plain("b", ms=None), faults=faults)
    assert result.rows("jobs", "state") == [("finished",), ("running",)]


@pytest.mark.parametrize("name", ["yarn", "k8-timeout", "sparrow", "coco"])
def test_a_rival_places_a_lost_task_again_while_the_job_awaits_another_group(run, name):
    job = plain("a")
    on_servers(job, arrival=60_000).duration = 1
    faults = [Outage(500, server, failed) for failed in (True, False) for server in range(4)]
    lost, latency = run(load_policy(name), job, faults=faults).rows("groups", "lost", "latency_ms")[0]
    assert lost == 1
    assert 500 < latency < 700


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("seed", [1, 3])
def test_every_policy_finishes_every_job_and_gives_all_back(run, name, seed):
    random, cluster = np.random.default_rng(seed), random_cluster(seed)
    jobs = [lasting(int(random.integers(1, 9000)), random_job(random, cluster, 700 * n)) for n in range(6)]
    config = SimConfig(slow=0.3, failures=1440, fault_time=3, seed=seed)
    faults = draw_faults(config, len(cluster.server_free), 0)
    result = run(load_policy(name), *(job for job in jobs if job.groups), cluster=cluster, faults=faults)
    assert {state for (state,) in result.rows("jobs", "state")} <= {"finished", "rejected"}
    groups = result.rows("groups", "dead", "tasks", "started", "lost")
    assert all(dead or tasks == started for dead, tasks, started, _ in groups)
    assert any(lost for *_, lost in groups)
    assert result.left_nothing()
