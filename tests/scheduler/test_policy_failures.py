"""A policy that fails costs only the request that made it fail."""

import numpy as np
import pytest
from faulty_policy import Faulty
from live import ROOT, one

from hire.common.errors import InputError
from hire.scheduler.framework.loading import PolicyChoice, load_policy
from hire.scheduler.live.recording import RecordingScheduler, opening_line, replay
from hire.scheduler.live.report import report
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request

STORE = load_compstore()
TOPOLOGY = STORE.topology("triangle")
CHOICE = PolicyChoice(ROOT / "tests/support/faulty_policy.py")


def run(*batches):
    """Each batch of requests arrives at once. Returns the scheduler and its recording."""
    lines, now = [opening_line(TOPOLOGY, STORE, CHOICE)], 0
    scheduler = RecordingScheduler(TOPOLOGY, STORE, Faulty(), lambda _: None, lines.append)
    for names in batches:
        for name in names:
            scheduler.submit(parse_request(one(name, "cache", {"netcache": {}, "server": {}}), STORE), now)
        while scheduler.next_round is not None:
            scheduler.round(now := scheduler.next_round)
            assert len(lines) < 100, "it does not settle"
    return scheduler, lines


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("raises", "ZeroDivisionError at faulty_policy.py:"),
        ("exits", "SystemExit"),
        ("nothing", "returned NoneType"),
        ("overdraws", "only 0 tasks left"),
        ("meddles", "first, which is not pending"),
        ("both", "rival flavor"),
        ("arrival", "no such tenant"),
        ("placement", "no such group"),
    ],
)
def test_only_the_culprit_is_set_aside_and_the_ledger_and_the_recording_stay_whole(name, words):
    scheduler, lines = run(["first"], ["before", name, "after"], ["last"])
    requests = {each["name"]: each for each in report(scheduler)["requests"]}
    culprit = requests.pop(name)
    assert (culprit["state"], words in culprit["error"]) == ("pending", True), culprit
    assert culprit["error"] in culprit["reason"]
    assert {(each["state"], each["error"]) for each in requests.values()} == {("placed", None)}
    assert report(scheduler)["switches"] == report(run(["first", "before", "after", "last"])[0])["switches"]

    played = replay(lines)
    assert (played.differences, report(played.scheduler)) == ([], report(scheduler))
    for each in [name, *requests]:
        scheduler.cancel(each, 0)
    assert np.array_equal(scheduler.cluster.server_free, scheduler.cluster.server_capacity)
    assert np.array_equal(scheduler.cluster.switch_free, scheduler.cluster.switch_capacity)


def test_requests_that_fail_only_together_are_all_placed():
    scheduler, _ = run(["a", "crowd", "b"])
    assert [state.phase for state in scheduler.requests.values()] == ["placed"] * 3


def test_a_handler_that_fails_on_a_request_that_has_left_is_only_reported():
    scheduler, _ = run(["departure"])
    scheduler.cancel("departure", 1)
    scheduler.submit(parse_request(one("departure", "cache", None), STORE), 1)
    outcome = scheduler.round(1)
    assert [(name, "no such job" in str(error)) for name, error in outcome.failures] == [("departure", True)]
    assert [state.phase for state in outcome.completed] == ["placed"]


def test_a_policy_that_cannot_start_is_bad_input(monkeypatch):
    monkeypatch.setattr(Faulty, "on_start", lambda self, cluster: cluster.absent, raising=False)
    with pytest.raises(InputError, match="could not start: AttributeError"):
        LiveScheduler(TOPOLOGY, STORE, Faulty())


def test_a_policys_listeners_are_told_and_guarded_as_it_is():
    policy = load_policy("yarn")
    policy.event_listeners = [Faulty()]
    scheduler = LiveScheduler(TOPOLOGY, STORE, policy)
    state = scheduler.submit(parse_request(one("arrival", "cache", None), STORE), 0)
    scheduler.round(0)
    assert "no such tenant" in state.error
