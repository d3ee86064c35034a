"""Small traces for the simulator's tests."""

from random import Random

import polars as pl

from hire.sim.traces.trace import GROUPS, Trace


def trace_of(*rows):
    """Each row gives what differs from a one-task group of one second."""
    usual = {"job": "j", "high_priority": False, "resident": False, "arrival": 1000, "duration": 1000}
    usual |= {"tasks": 1, "cpu": 1000, "mem": 10**9, "parents": []}
    return Trace(pl.DataFrame([usual | {"group": f"g{i}"} | row for i, row in enumerate(rows)], GROUPS), 0)


def write_batch_tasks(path, jobs=40):
    """Jobs of two linked groups, one a second, the second group arriving up to 3 s after the first."""
    random = Random(0)
    with path.open("w") as file:
        for job in range(1, jobs + 1):
            for name, start in (("M1", job), ("M2_1", job + random.randrange(4))):
                tasks, end = random.choice([1, 3, 30]), start + random.randrange(1, 30)
                print(name, tasks, f"j_{job}", 1, "Terminated", start, end, 100, 0.3, sep=",", file=file)
    return path
