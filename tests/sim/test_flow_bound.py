"""The lower bound on flow time, against every schedule of tiny cases."""

from itertools import permutations
from random import Random

import numpy as np
import pytest

from hire.common.errors import InputError
from hire.sim.bounds import flow_time as flow_bound
from hire.sim.bounds.flow_time import least_mean_flow_time
from hire.sim.config import SimConfig

CORES, GB = 96, 384


def bound(tmp_path, groups):
    """A group is (job, arrival, duration, tasks, cores, gb). There is one server."""
    rows = "".join(f"{','.join(map(str, group))}\n" for group in groups)
    (tmp_path / "t.csv").write_text(f"job,arrival_s,duration_s,tasks,cores,mem_gb\n{rows}")
    return least_mean_flow_time(SimConfig(trace=tmp_path / "t.csv", topology="leaf-spine:1,1,1"))


def optimum(groups):
    """Some order of the tasks, each started as early as it fits, gives the best schedule."""
    tasks = [group for group in groups for _ in range(group[3])]
    arrivals = {job: min(g[1] for g in groups if g[0] == job) for job, *_ in groups}
    best = np.inf
    for order in set(permutations(tasks)):
        used, ends = [(0, 0)] * 60, {}
        for job, start, duration, _, cores, gb in order:
            while any(c + cores > CORES or m + gb > GB for c, m in used[start : start + duration]):
                start += 1
            end = start + duration
            used[start:end] = [(c + cores, m + gb) for c, m in used[start:end]]
            ends[job] = max(ends.get(job, 0), end)
        best = min(best, sum(ends[job] - arrivals[job] for job in ends) / len(ends))
    return best


@pytest.mark.parametrize("seed", range(10))
def test_no_schedule_beats_the_bound(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(flow_bound, "LARGE_JOBS", 2 + seed % 3)
    random = Random(seed)
    groups = [
        (
            job,
            random.randint(0, 3),
            random.randint(1, 8),
            tasks,
            random.choice([48, 96]),
            random.choice([1, 192]),
        )
        for job, tasks in zip("aabc", (1, 1, 2, 1), strict=True)
    ]
    alone = optimum([(*group[:4], 0, 0) for group in groups])
    assert alone < bound(tmp_path, groups) <= optimum(groups)


@pytest.mark.parametrize("demand", [(96, 1), (1, 384)], ids=["cpu", "mem"])
def test_it_is_close_for_jobs_that_must_take_turns(tmp_path, demand):
    groups = [(f"j{seconds}", 0, seconds, 1, *demand) for seconds in (2, 4, 6, 8)]
    assert optimum(groups) == 10
    assert 9 < bound(tmp_path, groups) <= 10


def test_with_room_for_all_it_is_the_time_alone_of_the_jobs_that_can_finish(tmp_path):
    never = [("service", 0, "", 1, 1, 1), ("huge", 0, 5, 1, 97, 1)]
    assert bound(tmp_path, [("a", 0, 5, 2, 1, 1), ("a", 4, 3, 1, 1, 1), ("b", 1, 3, 1, 1, 1), *never]) == 5
    with pytest.raises(InputError, match="no job of this trace can finish"):
        bound(tmp_path, never)
