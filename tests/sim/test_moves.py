"""What a move costs in the simulator, and what it keeps."""

import numpy as np
import pytest
from timelines import Run
from tiny import MB, cluster_of, composite_of, on_servers, on_switches

from hire.policies import Decisions, Job, Move, OverdrawnError, Placement
from hire.scheduler.framework.policy import PolicyError, PolicyRunner, checked
from hire.scheduler.model import MOVE_PAUSE_MS


def job_of(server_ms=10_000, inc_ms=5000, sram=MB):
    job = Job("j", 0)
    plain, inc, behind = on_servers(job, 2), on_switches(job, sram=sram), on_servers(job)
    plain.duration, inc.duration, behind.duration = server_ms, inc_ms, inc_ms
    composite_of(job, server=[plain], sharp=[inc, behind])
    return job


def on(machine, groups):
    return [Placement(group, np.full(group.count, machine)) for group in groups]


class Scripted:
    """Starts the one job as flavor `first`, and then makes each move of `script`: (time, flavor, machine)."""

    def __init__(self, first, *script):
        self._first, self._script = first, list(script)

    def round(self, cluster, pending, now):
        decisions = Decisions()
        for job in pending:
            self._composite = job.composites[0]
            decisions.placements = on(0, self._composite.flavors[self._first].groups)
        if self._script and self._script[0][0] <= now:
            _, position, machine = self._script.pop(0)
            source, target = self._composite.chosen, self._composite.flavors[position]
            groups = target.groups[:1] if target is source else target.groups
            decisions.moves = [Move(source, on(machine, groups), "it was time")]
        decisions.wake_at = self._script[0][0] if self._script else None
        return decisions


@pytest.mark.parametrize(
    ("first", "script", "work_ms", "share"),
    [
        (0, [(2000, 1, 0)], 2000 + 4000, 80),
        (1, [(1000, 0, 0)], 1000 + 8000, 20),
        (1, [(1000, 1, 2)], 5000, 100),
        (0, [(1000, 1, 0), (4000 + MOVE_PAUSE_MS, 0, 1)], 1000 + 3000 + 3000, 60),
    ],
    ids=["up", "down", "aside", "up and down"],
)
def test_a_move_keeps_the_work_done_and_costs_a_pause(tmp_path, first, script, work_ms, share):
    run = Run(tmp_path, [job_of()], cluster_of("triangle"), Scripted(first, *script))
    figures = run.figures()
    assert run.rows("jobs", "end_ms") == [(work_ms + len(script) * MOVE_PAUSE_MS,)]
    assert (figures["inc_time_share"], figures["served_composites"]) == (share, 100 * (share > 50))
    assert (figures["moves"], figures["killed_tasks"], figures["latency_ms"]["p99"]) == (len(script), 0, 0)
    assert run.rows("moves", "time_ms", "reason") == [(time, "it was time") for time, *_ in script]
    assert run.left_nothing()


def running(job):
    cluster = cluster_of("triangle")
    runner, (plain, inc) = PolicyRunner(Scripted(0), cluster), job.composites[0].flavors
    runner.apply(Decisions(on(0, plain.groups)), 0)
    return cluster, runner, plain, inc


def test_a_move_that_does_not_fit_changes_nothing():
    cluster, runner, plain, inc = running(job_of(sram=99 * MB))
    free = cluster.server_free.tolist()
    with pytest.raises(OverdrawnError):
        runner.move([Move(plain, on(1, inc.groups[::-1]), "")])
    assert (plain.composite.chosen, plain.runs_whole, cluster.server_free.tolist()) == (plain, True, free)


@pytest.mark.parametrize(
    ("moves", "cause"),
    [
        (lambda plain, inc: [Move(inc, on(0, plain.groups), "")], "not all tasks of sharp are running"),
        (lambda plain, inc: [Move(plain, on(0, inc.groups[:1]), "")], "each group of another flavor"),
        (lambda plain, inc: [Move(plain, on(1, plain.groups), "")], "switch groups of the same"),
        (lambda plain, inc: [Move(plain, [], "")], "none of its flavors"),
        (lambda plain, inc: [Move(plain, [(g, [0, 1]) for g in inc.groups], "")], "all tasks of a group"),
        (lambda plain, inc: [Move(plain, on(0, inc.groups), "")] * 2, "twice"),
    ],
)
def test_a_bad_move_is_refused_with_its_cause(moves, cause):
    with pytest.raises(PolicyError, match=cause):
        checked(Decisions(moves=moves(*running(job_of())[2:])))
