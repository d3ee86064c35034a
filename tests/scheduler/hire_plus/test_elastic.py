"""Whom `hire-plus` gives switches to, and whom it moves. A switch has 22 MB."""

import numpy as np
import pytest
from choices import chosen, occupy, request
from rounds import Rounds
from timelines import Run
from tiny import MB, cluster_of, composite_of, on_switches

from hire.scheduler.model import MOVE_PAUSE_MS, Job
from hire.scheduler.model.decisions import MOVE_GAP_MS
from hire.scheduler.plugins import admission
from hire.scheduler.policies.hire_plus import HirePlus

LATER = 10_000


def started(*jobs, topology="single", **options):
    rounds = Rounds(HirePlus(**options), cluster_of(topology))
    for job in jobs:
        rounds.hold([job])
    return rounds


def moves(decisions):
    return [(move.source.groups[0].job.name, move.target.name, move.reason) for move in decisions.moves]


def test_a_composite_moves_up_when_room_appears_and_keeps_its_server():
    first, second = request(sram=12 * MB), request(sram=12 * MB, name="second", servers=2)
    rounds = started(first, second)
    plain, _, behind = second.groups
    servers = set(plain.running)
    assert (chosen(second), moves(rounds.hold([], LATER))) == ("server", [])
    rounds.withdraw(first)
    assert moves(rounds.hold([], 2 * LATER)) == [("second", "sharp", "there was room on switches")]
    assert (plain.running, set(behind.running) <= servers, behind.started) == ({}, True, 1)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ({}, {"high_priority": True}, "new has high priority and needed its room"),
        ({"seconds": 600, "sram": 20 * MB}, {"seconds": 600}, "new gains more from its room"),
        ({"seconds": 600, "tenant": "a"}, {"seconds": 600, "tenant": "b"}, None),
        ({"seconds": 600}, {"seconds": 600}, None),
        ({"sram": 20 * MB}, {}, None),
        ({"high_priority": True, "sram": 20 * MB, "seconds": 600}, {"seconds": 600}, None),
        ({"high_priority": True}, {"high_priority": True}, None),
    ],
    ids=["priority", "smaller", "another tenant", "its like", "nothing stated", "low", "both high"],
)
def test_a_composite_moves_down_only_for_priority_or_a_gain(old, new, reason):
    old, new = request(**{"sram": 12 * MB} | old), request(LATER, sram=12 * MB, name="new", **new)
    decisions = started(old).hold([new], LATER)
    assert moves(decisions) == ([("j", "server", reason)] if reason else [])
    assert (chosen(old), chosen(new)) == (("server", "sharp") if reason else ("sharp", "server"))
    assert (decisions.fallbacks, old.fully_placed, new.fully_placed) == ([], True, True)


def test_two_of_high_priority_do_not_keep_changing_places():
    jobs = [request(0, 3, 12 * MB, 600, high_priority=True) for _ in range(2)]
    rounds = started(*jobs, topology="triangle")
    assert not any(rounds.hold([], n * LATER).moves for n in range(1, 4))


def test_a_tenant_gives_way_until_shares_are_even():
    rich, poor = ([request(sram=5 * MB, tenant=tenant) for _ in range(4)] for tenant in ("rich", "poor"))
    rounds = started(*rich)
    for job in poor:
        rounds.hold([job], LATER)
    assert [[chosen(job) for job in jobs].count("sharp") for jobs in (rich, poor)] == [2, 2]


def test_overrunning_a_stated_duration_loses_its_price():
    def keeps_its_switch(now):
        old = request(sram=12 * MB, seconds=10)
        started(old, objective=0).hold([request(now, sram=12 * MB, seconds=20)], now)
        return chosen(old) == "sharp"

    assert (keeps_its_switch(5000), keeps_its_switch(60_000)) == (True, False)


@pytest.mark.parametrize("options", [{}, {"elastic": False}], ids=["movable: false", "elastic=false"])
def test_what_is_not_movable_stays(options):
    old, new = request(sram=12 * MB), request(LATER, sram=12 * MB, high_priority=True)
    old.composites[0].movable = bool(options)
    assert not started(old, **options).hold([new], LATER).moves
    assert (chosen(old), chosen(new)) == ("sharp", "server")


def test_several_move_down_for_one_that_cannot_run_on_servers():
    small, needy = [request(sram=7 * MB) for _ in range(3)], Job("needy", LATER)
    composite_of(needy, sharp=[on_switches(needy, sram=15 * MB)])
    decisions = started(*small).hold([needy], LATER)
    assert moves(decisions) == [("j", "server", "needy needed its room and cannot run on servers")] * 2
    assert needy.fully_placed


def test_nothing_moves_if_that_would_not_make_room_for_all_tasks():
    old = request(sram=12 * MB)
    rounds = started(old, topology="triangle")
    occupy(rounds.cluster, sorted({0, 1, 2} - old.groups[1].running.keys()), 12 * MB)
    assert not rounds.hold([request(LATER, 2, 12 * MB, high_priority=True)], LATER).moves


def test_a_task_steps_aside_to_open_a_large_hole():
    small = [request(sram=8 * MB, name=str(switch)) for switch in range(3)]
    for switch, job in enumerate(small):
        job.groups[1].allowed = np.arange(3) == switch
    rounds = started(*small, topology="triangle")
    for job in small:
        job.groups[1].allowed = None
    (move,) = rounds.hold([large := request(LATER, sram=20 * MB, name="large")], LATER).moves
    assert move.reason == "its room was needed for large"
    assert [chosen(job) for job in (*small, large)] == ["sharp"] * 4


def test_the_rate_limit_holds_a_move_back_and_sets_a_timer():
    old, high = request(sram=12 * MB), request(LATER, sram=12 * MB, high_priority=True)
    rounds = started(old)
    rounds.hold([high], LATER)
    rounds.withdraw(high)
    early = rounds.hold([], LATER + MOVE_GAP_MS - 1)
    assert (early.moves, early.wake_at) == ([], LATER + MOVE_GAP_MS)
    assert [target for _, target, _ in moves(rounds.hold([], early.wake_at))] == ["sharp"]


def test_a_move_up_must_be_worth_its_pause():
    first, second = request(sram=12 * MB, seconds=1), request(sram=12 * MB, seconds=1000)
    rounds = started(first, second, objective=0)
    rounds.withdraw(first)
    (track,) = rounds.policy.running.tracks[second].values()
    track.run_ms = 1_000_000
    assert not rounds.hold([], 995_000).moves


@pytest.mark.parametrize(("flow", "served"), [(True, 2), (False, 1)])
def test_the_flow_serves_two_where_greedy_serves_one(monkeypatch, flow, served):
    """The more valuable one would take the only switch that the other may use."""
    if not flow:
        monkeypatch.setattr(admission, "award", lambda *_: None)
    free, bound = request(sram=12 * MB), request(sram=13 * MB)
    (favourite,) = (started(probe := request(sram=12 * MB), topology="triangle") and probe).groups[1].running
    bound.groups[1].restrict("barred", np.arange(3) == favourite)
    Rounds(HirePlus(), cluster_of("triangle")).hold([free, bound])
    assert [chosen(free), chosen(bound)].count("sharp") == served


def test_in_the_simulator_it_moves_up_with_no_job_pending(tmp_path):
    jobs = [request(0, sram=12 * MB, seconds=20, high_priority=True), request(0, sram=12 * MB, seconds=100)]
    run = Run(tmp_path, jobs, policy=HirePlus())
    assert run.rows("moves", "time_ms", "target") == [(20_100, "sharp")]
    assert run.rows("jobs", "end_ms")[1] == (100_100 + 100 + MOVE_PAUSE_MS,)
    assert run.rows("composites", "inc_ms") == [(20_000,), (80_000,)]
    assert run.left_nothing()
