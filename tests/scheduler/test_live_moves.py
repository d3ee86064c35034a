"""Moves in the live layer, with no clock and no switch."""

import json

import numpy as np
import pytest
from live import EXAMPLES, one
from shuttle import Shuttle, urgent

import hire
from hire.scheduler.framework.loading import PolicyChoice
from hire.scheduler.live.moves import MOVES_KEPT
from hire.scheduler.live.recording import RecordingScheduler, opening_line, replay
from hire.scheduler.live.report import report
from hire.scheduler.model import Move, Placement
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.expansion import Assignment
from hire.scheduler.requests.parsing import parse_request

STORE = load_compstore()
SHUTTLE = EXAMPLES / "own-policy/shuttle.py"
CACHE = one("a", "cache", {"netcache": {}, "server": {}})


class Run:
    def __init__(self, spec="single", policy=SHUTTLE):
        topology, self.policy, self.now = STORE.topology(spec), Shuttle(), 0
        self.lines = [opening_line(topology, STORE, PolicyChoice(policy))]
        self.live = RecordingScheduler(topology, STORE, self.policy, lambda _: None, self.lines.append)

    def settle(self):
        """Every move arrives at once. Returns the policy's errors."""
        errors = []
        while self.live.next_round is not None:
            self.now = max(self.now, self.live.next_round)
            outcome = self.live.round(self.now)
            errors += [str(error) for _, error in outcome.failures]
            for state, _ in outcome.moved:
                self.live.pin(state.request.name, (), self.now)
            assert len(self.lines) < 500, "it does not settle"
        return errors

    def submit(self, document):
        state = self.live.submit(parse_request(document, STORE), self.now)
        self.errors = self.settle()
        return state

    def cancel(self, name):
        self.live.cancel(name, self.now)
        self.settle()


def path(state):
    return [move.target.implementation for move in state.moves]


def test_a_request_that_needs_switches_gets_room_made_and_the_other_returns_when_it_has_left():
    run = Run()
    cache = run.submit(CACHE)
    before = report(run.live)["switches"]
    assert (run.submit(urgent()).phase, path(cache)) == ("placed", ["server"])
    run.cancel("urgent")
    assert (path(cache), report(run.live)["switches"], cache.notes) == (["server", "netcache"], before, {})
    down = report(run.live)["requests"][0]["moves"][0]
    assert (down["from"]["switches"], down["to"]["switches"], down["reason"]) == (
        ["s1"],
        [],
        "a request of high priority came",
    )

    played = replay(run.lines)
    assert (played.differences, played.moves, report(played.scheduler)) == ([], 2, report(run.live))
    number = next(i for i, line in enumerate(run.lines) if '"moved"' in line)
    run.lines[number] = run.lines[number].replace("high priority", "a whim")
    assert [difference["line"] for difference in replay(run.lines).differences] == [number + 1]


def test_only_the_latest_moves_are_kept():
    run = Run()
    cache = run.submit(CACHE)
    for _ in range(MOVES_KEPT // 2 + 1):
        run.submit(urgent())
        run.cancel("urgent")
    assert path(cache) == ["server", "netcache"] * (MOVES_KEPT // 2)


@pytest.mark.parametrize(
    ("whole", "own", "moves"), [(False, None, False), (True, "No", False), ("false", True, True)]
)
def test_a_request_or_a_composite_can_refuse_to_be_moved(whole, own, moves):
    run = Run()
    cache = run.submit(one("a", "cache", ["netcache", "server"], movable=own) | {"movable": whole})
    assert (run.submit(urgent()).phase, bool(cache.moves)) == ("placed" if moves else "pending", moves)


def test_what_is_pinned_stays_until_it_is_let_go():
    run = Run()
    run.submit(CACHE)
    run.live.pin("a", ["x"], 0)
    waiting = run.submit(urgent())
    assert (waiting.phase, "short of SRAM" in waiting.reason) == ("pending", True)
    run.live.pin("a", [], 0)
    run.settle()
    assert waiting.phase == "placed"


def test_a_request_for_which_no_room_is_made_holds_nothing_and_does_not_keep_anyone_waiting():
    run = Run()
    run.submit(CACHE)
    before, web = report(run.live), {"web": {"template": "server"}}
    waiting = run.submit({"name": "late", "composites": web | urgent()["composites"]})
    assert (waiting.blocked, run.live.is_placing("late"), run.now) == (True, False, 0)
    assert report(run.live)["servers"] == before["servers"]
    run.cancel("a")
    assert waiting.phase == "placed"


def test_room_is_made_only_once_for_a_request_that_it_does_not_help():
    run = Run()
    cache = run.submit(CACHE)
    run.submit(urgent("fixed", "8MB") | {"priority": "low"})
    halves = {name: urgent(sram="10MB")["composites"]["x"] for name in "xy"}
    assert run.submit(urgent() | {"composites": halves}).phase == "pending"
    assert path(cache) == ["server", "netcache"]


def test_a_restored_composite_has_all_flavors_and_moves_up_only_when_the_cordon_is_lifted():
    run = Run("triangle")
    request = parse_request(one("a", "coordinator", ["netchain", "server"]), STORE)
    state = run.live.restore(request, {"x": Assignment("server", (), (0, 1, 2))}, 0)
    run.live.cordon({1}, (), 0)
    run.settle()
    assert (path(state), run.policy.rounds) == ([], 1)
    run.live.cordon((), (), 0)
    run.settle()
    run.submit(urgent())
    assert (path(state), len(set(state.assignments["x"].servers))) == (["netchain", "server"], 3)


def test_a_timer_gives_a_round_but_nothing_waits_for_it():
    run = Run()
    run.submit(CACHE)
    run.policy.script = lambda _, decisions: decisions.wake_by(7000)
    run.live.round(0)
    assert (run.live.next_round, run.live.wake_at) == (None, 7000)


def to_servers(machines):
    def script(jobs, decisions):
        source, target = jobs["a"].composites[0].flavors
        decisions.moves = [Move(source, [Placement(target.groups[0], machines)], "")]

    return script


def overdraws(_, decisions):
    decisions.placements *= 2


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (to_servers([0, 99]), "no server number 99"),
        (to_servers([0]), "all tasks"),
        (to_servers(np.zeros((2, 1), int)), "not to positions"),
        (overdraws, "only 0 tasks left"),
    ],
)
def test_a_round_with_a_bad_decision_is_undone_with_its_moves(script, words):
    run = Run()
    run.submit(one("a", "cache", {"netcache": {}, "server": {"containers": 2}}))
    before, run.policy.script = report(run.live), script
    assert words in run.submit(urgent()).error
    run.cancel("urgent")
    assert report(run.live) == before
    assert run.submit(urgent()).phase == "placed", "it is still movable"


def test_a_policy_must_say_that_it_makes_moves(monkeypatch):
    monkeypatch.setattr(Shuttle, "makes_moves", False)
    run = Run()
    run.submit(one("a", "cache", {"netcache": {}, "server": {"containers": 2}}))
    run.policy.script = to_servers([0, 1])
    assert "makes_moves = True" in run.submit(urgent(sram="1MB")).error


def test_a_plan_shows_the_moves_that_its_requests_cause():
    cache, other = hire.plan([CACHE, urgent()], "single", policy=SHUTTLE)["requests"]
    assert (other["state"], [move["to"]["implementation"] for move in cache["moves"]]) == (
        "placed",
        ["server"],
    )


def test_an_earlier_version_of_our_policy_is_followed_and_a_users_changed_file_is_compared():
    run = Run(policy="hire-plus")
    for document in (CACHE, urgent()):
        run.submit(document)
    opening = json.loads(run.lines[0])
    played = replay([json.dumps(opening | {"source": "earlier", "options": {"gone": 1}}), *run.lines[1:]])
    assert (played.changed_policies, played.unchecked_rounds) == (["hire-plus"], played.rounds)
    assert report(played.scheduler)["switches"] == report(run.live)["switches"]
    assert path(played.scheduler.requests["a"]) == ["server"]

    played = replay([json.dumps(opening | {"policy": str(SHUTTLE)}), *run.lines[1:]])
    assert (played.changed_policies, played.unchecked_rounds, played.differences) == ([str(SHUTTLE)], 0, [])
