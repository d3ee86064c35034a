"""Simulated slowdowns, and runs with profiles."""

import json

import pytest
import typer
from programs import BULLY, GENTLE, VICTIM, program, saved
from timelines import Run, plain
from tiny import cluster_of
from typer.testing import CliRunner

from hire.cli.sim import sim
from hire.common.errors import InputError
from hire.scheduler.framework.loading import load_policy
from hire.scheduler.profiles.profile import Profile, builtin_profiles
from hire.sim.models.colocation import TrueSlowdowns, load_profiles, with_profiles
from hire.sim.sweep.grid import load_grid
from hire.sim.sweep.identity import identify

SERVER_CPU = [96_000]


def job_of(profile, name="j", cores=48, **options):
    job = plain(name, cores=cores, **options)
    job.groups[0].profile = profile
    return job


def slowdown(truth, victim, name="j"):
    group = job_of(victim, name).groups[0]
    return truth(0, {group: 1, job_of(BULLY, "b").groups[0]: 1})[group]


def test_the_truth_follows_the_measurements_and_not_the_model():
    misfitted = program("misfitted", {}, gains={"disk": 8}, measured={"disk": 1})
    assert misfitted.slowdown([[0, 0, 0, 0.5, 0]]) == [5]
    assert slowdown(TrueSlowdowns([misfitted, BULLY], SERVER_CPU, 0, spread=0), misfitted) == 1.5


def test_each_job_departs_from_its_profile_by_the_seed_alone():
    def slowdowns(seed, names):
        truth = TrueSlowdowns([VICTIM, BULLY], SERVER_CPU, seed)
        return {name: slowdown(truth, VICTIM, name) for name in names}

    assert slowdowns(0, "abcdef") == slowdowns(0, "fedcba") != slowdowns(1, "abcdef")
    assert len(set(slowdowns(0, "abcdef").values())) == 6


def test_a_task_is_slow_only_while_its_neighbour_runs(tmp_path):
    jobs = [job_of(VICTIM, "victim", ms=10_000), job_of(BULLY, "bully", ms=4000)]
    truth = TrueSlowdowns([VICTIM, BULLY], SERVER_CPU, 0, spread=0)
    cluster = cluster_of("leaf-spine:1,1,1", preset=None)
    run = Run(tmp_path, jobs, cluster, load_policy("hire-plus"), slowdowns=truth)
    assert dict(run.rows("groups", "job", "run_ms")) == {"bully": 4000, "victim": 12_000}
    assert run.figures()["performance"] == {"all": 0.9167, "high": None, "low": 0.9167}
    assert run.left_nothing()


def test_latency_critical_programs_go_to_high_priority_jobs():
    jobs = [plain(str(n)) for n in range(400)]
    jobs[0].high_priority = True
    drawn = list(with_profiles(iter(jobs), [VICTIM, BULLY, GENTLE], critical=0.25, seed=0))
    kinds = {(job.high_priority, job.groups[0].profile.name) for job in drawn}
    assert kinds == {(True, "victim"), (False, "bully"), (False, "gentle")}
    assert jobs[0].high_priority
    assert 80 < sum(job.high_priority for job in jobs) < 120


def test_pricing_interference_beats_least_loaded(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text(
        "job,arrival_s,duration_s,cores,tasks\n" + "".join(f"j{n},{n},40,8,2\n" for n in range(80))
    )
    app = typer.Typer()
    app.command()(sim)
    flags = ["--trace", trace, "--topology", "fat-tree:4", "--mu", 0, "--critical", 0.3, "--json"]
    flags += [word for profile in (VICTIM, BULLY) for word in ("--profile", saved(profile, tmp_path))]
    ours, theirs = (
        json.loads(CliRunner().invoke(app, [*map(str, flags), "--policy", policy]).stdout)["performance"]
        for policy in ("hire-plus", "least-loaded")
    )
    assert ours["high"] > 0.98
    assert theirs["high"] < 0.8


def test_a_profile_is_a_name_a_file_or_all_that_are_built_in(tmp_path):
    assert load_profiles(["Built-In", str(saved(BULLY, tmp_path))]) == [*builtin_profiles().values(), BULLY]
    with pytest.raises(InputError, match="--pressure"):
        load_profiles([str(saved(Profile(name="limits"), tmp_path))])


def test_a_sweep_finds_a_profile_beside_its_grid_and_notices_a_change(tmp_path):
    (tmp_path / "grid.yaml").write_text("topology: fat-tree:4\nprofile: victim.json\n")

    def key(profile):
        saved(profile, tmp_path)
        (config,) = load_grid(tmp_path / "grid.yaml").runs
        return identify([config]).key(config)

    assert key(VICTIM) == key(VICTIM) != key(program("victim", {}, {"disk": 3}))
