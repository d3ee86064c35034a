"""Each rival's own rules, as tiny timelines of (start, group, machines)."""

import numpy as np
import pytest
from rounds import Rounds
from tiny import MB, cluster_of, composite_of, on_servers, on_switches

from hire.scheduler.framework.loading import load_policy
from hire.scheduler.model.jobs import Job
from hire.sim.engine.loop import Engine
from hire.sim.results.recorder import Recorder
from hire.sim.results.store import Tables

FULL = 22 * MB


class Play:
    """Runs the jobs in the simulator, and notes what the policy decides."""

    def __init__(self, scratch, name, jobs, cluster, end):
        self.policy = load_policy(name)
        self.starts, self.restarts, self.rounds = [], [], 0
        Engine(cluster, self, iter(jobs), Recorder(cluster, Tables(scratch)), 0).run(end)

    def __getattr__(self, event):
        return getattr(self.policy, event)

    def round(self, cluster, pending, now):
        decisions = self.policy.round(cluster, pending, now)
        self.starts += [(now + decisions.think_ms, g, m.tolist()) for g, m in decisions.placements]
        self.restarts += [now for _ in decisions.restarts]
        self.rounds += 1
        return decisions

    def of(self, group):
        return [(time, machines) for time, placed, machines in self.starts if placed is group]

    def times(self, group):
        return [time for time, _ in self.of(group)]


@pytest.fixture
def play(tmp_path):
    def play(name, *jobs, cluster=None, end=100_000):
        jobs = dict.fromkeys(getattr(job, "job", job) for job in jobs)
        return Play(tmp_path, name, jobs, cluster or cluster_of(), end)

    return play


def servers(arrival=0, high=False, ms=None, **shape):
    group = on_servers(Job("j", arrival, high), **shape)
    group.duration = ms
    return group


def switches(arrival=0, ms=None, **shape):
    group = on_switches(Job("j", arrival), **shape)
    group.duration = ms
    return group


def either(job, count=1, ms=None, arrival=None, **shape):
    """A composite, as its server group and its switch group."""
    plain, inc = on_servers(job, arrival=arrival), on_switches(job, count, arrival=arrival, **shape)
    plain.duration = inc.duration = ms
    composite_of(job, server=[plain], sharp=[inc])
    return plain, inc


def committed(**shape):
    """A job that has already chosen INC."""
    job = Job("j", 0)
    plain, inc = either(job, **shape)
    inc.flavor.composite.chosen = inc.flavor
    return job, plain, inc


def filled(switches_left=()):
    cluster = cluster_of()
    full = [switch for switch in range(20) if switch not in switches_left]
    cluster.claim(switches(count=20, sram=FULL), np.array(full))
    return cluster


@pytest.mark.parametrize("name", ["k8", "yarn", "sparrow"])
def test_in_concurrent_mode_the_first_task_decides_the_whole_job(play, name):
    jobs = [Job("j", 1000 * n) for n in range(20)]
    for job in jobs:
        either(job, sram=1), either(job, sram=1)
    play(name, *jobs)
    assert all(job.fully_placed for job in jobs)
    assert {tuple(c.chosen.inc for c in job.composites) for job in jobs} == {(True, True), (False, False)}


@pytest.mark.parametrize("name", ["k8-timeout", "yarn-timeout", "sparrow-timeout", "coco"])
class TestTimeoutMode:
    def test_inc_is_taken_on_arrival_and_kept_once_placed(self, play, name):
        plain, inc = either(Job("j", 0), ms=30_000)
        run = play(name, inc)
        assert (run.restarts, run.of(plain), inc.started) == ([], [], 1)

    def test_the_whole_job_restarts_after_a_tenth_of_the_mean_duration(self, play, name):
        job = Job("j", 0)
        common = on_servers(job)
        (first, fitting), (second, _) = either(job, ms=20_000), either(job, ms=40_000, sram=FULL + 1)
        run = play(name, job)
        assert run.restarts == [3000]
        assert [len(run.of(group)) for group in (common, fitting, first, second)] == [2, 1, 1, 1]
        assert fitting.running == {}

    def test_a_group_that_has_not_arrived_counts_as_unplaced(self, play, name):
        job = Job("j", 0)
        plain, _ = either(job, ms=10_000)
        late = on_servers(job, arrival=5000)
        run = play(name, job)
        assert (run.restarts, plain.started, len(run.of(late))) == ([1000], 1, 1)

    def test_an_unknown_duration_waits_ten_minutes(self, play, name):
        _, inc = either(Job("j", 0))
        inc.restrict("barred", np.zeros(20, dtype=bool))
        assert play(name, inc, end=700_000).restarts == [600_000]


class TestK8:
    def test_the_cursor_goes_on_from_the_last_machine_and_fills_each(self, play):
        big, small = servers(count=5, cores=200), servers(10)
        assert play("k8", big, small).starts == [
            (1, big, [1, 1]),
            (2, big, [2, 2]),
            (3, big, [3]),
            (11, small, [4]),
        ]

    def test_groups_of_one_instant_come_off_a_heap_and_two_take_turns(self, play):
        a, b, c = (servers(count=4, cores=200) for _ in range(3))
        assert [group for _, group, _ in play("k8", a, b, c).starts] == [a, c, a, c, b, b]

    def test_older_groups_go_first(self, play):
        groups = [servers(arrival, count=3, cores=400) for arrival in range(5)]
        order = [group for _, group, _ in play("k8", *groups).starts]
        assert order == [group for group in groups for _ in range(3)]

    def test_high_priority_goes_first(self, play):
        low, high = servers(), servers(high=True)
        assert play("k8", low, high).starts == [(1, high, [1]), (2, low, [2])]

    def test_a_decision_lasts_as_long_as_its_search(self, play):
        group = switches()
        assert play("k8", group, cluster=filled([10])).of(group) == [(16 * 10 // 20, [10])]

    def test_a_failure_is_not_tried_again_until_its_doubling_back_off_ends(self, play):
        blocker, group = switches(ms=11_000, sram=FULL), switches(100)
        assert play("k8", blocker, group, cluster=filled([1])).times(group) == [100 + 10_000 + 20_000 + 16]

    def test_a_resource_that_is_98_per_cent_used_fails_at_once(self, play):
        cluster = filled([1])
        cluster.claim(switches(sram=FULL - MB), np.array([1]))
        needy, modest = switches(), switches(sram=0)
        assert play("k8", needy, modest, cluster=cluster).starts == [(2, modest, [1])]

    def test_the_tenth_failure_falls_back(self, play):
        job, plain, _ = committed()
        run = play("k8", job, cluster=filled(), end=2_000_000)
        assert (run.restarts, plain.started) == ([1000 * (10 + 20 + 40 + 80 + 160 + 320 + 3 * 360)], 1)


class TestYarn:
    def test_a_switch_group_starts_on_a_rack_switch_and_waits_for_each_further_one(self, play):
        group = switches(count=3)
        assert play("yarn", group).of(group) == [(1, [12]), (601, [0]), (1201, [1])]

    def test_it_waits_for_a_rack_switch_however_long_but_sleeps_meanwhile(self, play):
        blocker, group = switches(ms=50_020, sram=FULL), switches(100)
        run = play("yarn", blocker, group, cluster=filled([0, 12]))
        assert run.of(group) == [(50_050 + 1, [12])]
        assert run.rounds < 10

    def test_a_group_that_may_not_use_rack_switches_starts_on_the_lowest_tier_it_may(self, play):
        group = switches()
        group.restrict("barred", np.arange(20) < 12)
        assert play("yarn", group).of(group) == [(1, [4])]

    def test_a_server_group_widens_to_its_rack_and_then_to_anywhere(self, play):
        group = servers(count=3, cores=400)
        in_rack = 100 + 50
        anywhere = in_rack + 100 + 1000 * 3 // 16 + 500
        assert play("yarn", group).of(group) == [(1, [0]), (in_rack + 1, [1]), (anywhere + 3, [2])]

    def test_the_least_loaded_machine_wins_after_a_full_scan(self, play):
        cluster = cluster_of()
        cluster.claim(servers(count=31, cores=50), np.array([*range(16), *range(7), *range(8, 16)]))
        group = servers()
        assert play("yarn", group, cluster=cluster).of(group) == [(16, [7])]

    def test_the_job_with_the_smaller_share_goes_first(self, play):
        rich, poor = servers(cores=400), servers()
        late = [on_servers(group.job, arrival=1000) for group in (rich, poor)]
        assert [group for _, group, _ in play("yarn", rich, poor).starts[2:]] == late[::-1]

    def test_a_minute_without_a_switch_falls_back(self, play):
        job, plain, _ = committed()
        run = play("yarn", job, cluster=filled())
        assert (run.restarts, plain.started) == ([60_000], 1)


class TestSparrow:
    def test_the_first_machine_to_call_takes_all_that_fit(self, play):
        group = servers(count=5, cores=100)
        ((time, machines),) = play("sparrow", group).of(group)
        assert (time, [machines.count(machine) for machine in dict.fromkeys(machines)]) == (3, [4, 1])

    def test_a_reservation_binds_late_and_high_priority_first(self, play):
        blocker, low, high = (
            switches(ms=1050, sram=FULL),
            switches(10, 500, sram=FULL),
            switches(20, 500, sram=FULL),
        )
        high.job.high_priority = True
        run = play("sparrow", blocker, low, high, cluster=cluster_of("single"))
        assert [(time, group) for time, group, _ in run.starts] == [(3, blocker), (1056, high), (1559, low)]

    def test_probes_are_blind_and_repeat_every_200_ms(self, play):
        groups = [switches(5000 * n, ms=1) for n in range(12)]
        run = play("sparrow", *groups, cluster=filled(range(10)))
        waits = {run.times(group)[0] - group.arrival for group in groups}
        assert {wait % 200 for wait in waits} <= {3, 23} and min(waits) < 200 < max(waits)

    def test_probing_stops_when_half_the_machines_hold_a_reservation(self, play):
        groups = [switches(10_000 * n, ms=1) for n in range(8)]
        play("sparrow", *groups, cluster=filled([0]))
        assert 0 < sum(group.started for group in groups) < 8

    def test_a_burst_of_messages_takes_time(self, play):
        groups = [servers(count=8) for _ in range(12)]
        assert play("sparrow", *groups).starts[-1][0] > 3 * 20

    def test_enough_waiting_reservations_stop_all_probing(self, play):
        stuck, late = [switches(count=10) for _ in range(5)], servers(1000)
        assert play("sparrow", *stuck, late, cluster=filled(), end=3000).starts == []

    def test_the_tenth_recheck_falls_back(self, play):
        job, plain, _ = committed()
        run = play("sparrow", job, cluster=filled())
        assert (run.restarts, plain.started) == ([2000], 1)


class TestCoco:
    def test_a_machine_takes_one_task_a_round_and_small_tasks_go_first(self, play):
        big, small = servers(count=16, cores=40), servers(count=16)
        run = play("coco", big, small)
        assert [(time, group, sorted(on)) for time, group, on in run.starts] == [
            (100, small, [*range(16)]),
            (200, big, [*range(16)]),
        ]

    def test_the_emptiest_server_wins(self, play):
        cluster = cluster_of()
        cluster.claim(servers(count=15, cores=9), np.array([*range(7), *range(8, 16)]))
        group = servers()
        assert play("coco", group, cluster=cluster).of(group) == [(100, [7])]

    def test_only_the_first_fifty_switches_are_seen(self, play):
        group = switches(count=2)
        assert play("coco", group, cluster=cluster_of("fat-tree:8")).of(group) == [(100, [49, 48])]

    @pytest.mark.parametrize(("waited", "tasks"), [(0, 49 * 6), (19_000, 49 * 6), (21_000, 432)])
    def test_the_cluster_node_is_too_dear_until_a_group_has_waited(self, waited, tasks):
        group = servers(count=1000)
        decisions = Rounds(load_policy("coco"), cluster_of("fat-tree:12")).decide([group.job], waited)
        assert len(decisions.placements[0].machines) == tasks


class TestHireSimple:
    def test_one_task_decides_for_composites_that_are_yet_to_arrive(self, play):
        job = Job("j", 0)
        either(job), either(job, arrival=5000)
        play("hire-simple", job, end=200)
        assert [composite.chosen.name for composite in job.composites] == ["sharp", "sharp"]

    @pytest.mark.parametrize(("name", "kept"), [("hire", "sharp"), ("hire-simple", "server")])
    def test_one_starved_composite_takes_the_others_with_it(self, play, name, kept):
        job = Job("j", 0)
        common = on_servers(job)
        either(job), either(job, count=21)
        run = play(name, job)
        assert [composite.chosen.name for composite in job.composites] == [kept, "server"]
        assert job.fully_placed and len(run.of(common)) == 1
