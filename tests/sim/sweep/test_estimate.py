"""Foretelling a sweep's time."""

import pytest
from rows import trace_of

from hire.sim.config import SimConfig
from hire.sim.sweep import estimate
from hire.sim.sweep.estimate import EstimateReady, Pilot, choose_pilots, makespan


def fly(monkeypatch, seconds_a_minute):
    """100 minutes: 20 s to start, an idle half, then 100 groups a minute. Returns the time foretold."""
    rows = [{"arrival": minute * 60_000} for minute in range(51, 101) for _ in range(100)]
    monkeypatch.setattr(estimate, "load_trace", lambda config: trace_of(*rows))
    now = 0
    pilot = Pilot(SimConfig(duration="100m"), lambda: now)
    for minute in range(101):
        now += 20 if minute == 1 else seconds_a_minute * (minute > 50)
        try:
            pilot.reached(minute / 100)
        except EstimateReady as foretold:
            return now + foretold.extra_s
    return None


def test_a_pilot_is_misled_neither_by_a_slow_start_nor_by_idle_hours(monkeypatch):
    assert fly(monkeypatch, 3) == pytest.approx(20 + 50 * 3, rel=0.02)


def test_a_short_pilot_runs_to_its_end(monkeypatch):
    assert fly(monkeypatch, 0.2) is None


def test_each_policy_gets_one_pilot_of_middling_mu():
    runs = [SimConfig(policy=policy, mu=mu) for mu in (1, 0.1, 0.5) for policy in "ab"]
    assert [(run.policy, run.mu) for run in choose_pilots(runs)] == [("a", 0.5), ("b", 0.5)]


def test_a_run_cannot_be_spread_over_cores():
    assert [makespan([10, 1, 1, 1], cores) for cores in (1, 2, 8)] == [13, 10, 10]
