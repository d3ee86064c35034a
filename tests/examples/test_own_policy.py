"""examples/own-policy is built offline into a scratch folder, and found there by its entry point."""

import sys
from pathlib import Path

import pytest
from plugin import unpacked_wheel

from hire.common.errors import InputError
from hire.scheduler.framework.loading import load_policy
from hire.sim.config import SimConfig
from hire.sim.run import simulate

EXAMPLE = Path(__file__).parents[2] / "examples/own-policy"


@pytest.fixture
def site(tmp_path):
    yield unpacked_wheel(EXAMPLE, tmp_path)
    sys.modules.pop("first_fit", None)


def test_it_runs_a_trace_once_it_is_installed(site, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="first-fit"):
        load_policy("first-fit")
    monkeypatch.syspath_prepend(site)
    trace = tmp_path / "batch_task.csv"
    trace.write_text("".join(f"M1,4,j_{n},1,Terminated,{n},{n + 30},100,0.5\n" for n in range(1, 41)))
    summary = simulate(SimConfig(trace=trace, topology="fat-tree:4", policy="first-fit", start=0))
    assert Path(sys.modules["first_fit"].__file__).parent == site
    assert summary["job_states"]["finished"] == 40
    assert 50 < summary["served_composites"] < 100, "INC while there is room, and servers after that"
