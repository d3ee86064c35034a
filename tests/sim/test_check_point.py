"""A part of benchmarks/sim_fidelity.py, on real rows."""

import pytest

from hire.sim.config import SimConfig
from hire.sim.run import simulate


def test_one_seed_is_close_to_the_authors_simulator(shared):
    trace = shared / "data/alibaba/checkpoint.csv"
    config = SimConfig(
        trace=trace, policy="hire", topology="fat-tree:8", preset="paper", start=0, duration=600
    )
    summary = simulate(config)
    assert (summary["jobs"], summary["task_groups"], summary["tasks"]) == (932, 3817, 177_145)
    assert sum(summary["job_states"].values()) == 932
    assert summary["satisfied_inc_jobs"] == pytest.approx(95.7, abs=3)
    assert summary["served_composites"] == pytest.approx(89.1, abs=3)
    assert summary["mean_detour"] == pytest.approx(0.32, abs=0.08)
