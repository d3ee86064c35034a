"""`--detail`, `hire explain --result`, and a result in a notebook."""

import json

import polars as pl
import pytest
import typer
from rows import write_batch_tasks
from typer.testing import CliRunner

from hire.cli.explain import explain
from hire.common.errors import InputError
from hire.scheduler.model import Decisions, Move, Placement
from hire.sim.config import SimConfig
from hire.sim.results.store import SCHEMAS, load_result
from hire.sim.results.story import job_story
from hire.sim.run import simulate

NETWORK = """
server-types: {small: {cpu: 8, mem: 64GB}}
servers: {h1: {type: small}}
switches: [s1]
links: [[h1, s1]]
"""


def play(tmp_path, rows, **flags):
    """On one server of 8 cores, with rounds that take no time."""
    (trace := tmp_path / "t.csv").write_text(
        f"job,group,arrival_s,duration_s,tasks,cores,parents,parallel\n{rows}"
    )
    (topology := tmp_path / "net.yaml").write_text(NETWORK)
    usual = {"mu": 0, "think_time": 0, "policy": "least-loaded", "detail": True}
    simulate(SimConfig(trace=trace, topology=topology, **usual | flags), tmp_path / "out")
    return load_result(tmp_path / "out")


@pytest.mark.parametrize("policy", ["hire", "hire-plus", "flow-time", "k8-timeout"])
def test_detail_changes_no_result_and_accounts_for_every_task(tmp_path, policy):
    flags = {"trace": write_batch_tasks(tmp_path / "t.csv", 20), "topology": "fat-tree:2", "policy": policy}
    flags |= {"failures": 1440, "switch_failures": 1440, "slow": 0.2, "fault_time": 10, "duration": 120}
    for detail in (False, True):
        simulate(SimConfig(**flags, detail=detail), tmp_path / str(detail))
    plain, detailed = (load_result(tmp_path / name) for name in ("False", "True"))
    for name in SCHEMAS:
        tables = (
            result.read(name).drop("wall_ms", "solver_ms", strict=False) for result in (plain, detailed)
        )
        assert pl.DataFrame.equals(*tables), name
    assert not (tmp_path / "False/tasks.parquet").exists()
    tasks, groups = (
        dict(detailed.read("tasks").group_by("fate").agg(pl.sum("tasks")).rows()),
        plain.read("groups"),
    )
    assert tasks["lost"] == groups["lost"].sum() > 0
    assert tasks.get("killed", 0) == groups["killed"].sum()
    assert tasks.get("finished", 0) + tasks.get("running", 0) == groups["started"].sum()
    assert detailed.read("tasks")["terms"].count()
    for _, faults in detailed.read("faults").group_by("kind", "machine"):
        assert faults["failed"].to_list() == [at % 2 == 0 for at in range(len(faults))]


def test_a_job_is_told_what_it_lacked_and_where_it_ran(tmp_path):
    result = play(tmp_path, "first,a,0,30,1,6,,\nsecond,b,5,10,1,4,,\n")
    assert result.read("tasks").select("job", "machine", "start_ms", "end_ms", "fate").rows() == [
        ("first", "h1", 0, 30_000, "finished"),
        ("second", "h1", 30_000, 40_000, "finished"),
    ]
    app = typer.Typer()
    app.command()(explain)
    flags = ["second", "--result", str(result.directory)]
    story = json.loads(CliRunner().invoke(app, [*flags, "--json"]).stdout)
    assert [(event["time_ms"], event["event"]) for event in story["events"]] == [
        (5000, "waits"),
        (30_000, "starts"),
        (40_000, "ends"),
    ]
    text = CliRunner().invoke(app, flags).stdout
    assert "b: 25 s until its last task started. The cause of 25 s of that: it needs 1 container" in text
    assert "(1 short of CPU)" in text
    with pytest.raises(InputError, match="did you mean 'second'"):
        job_story(result, "secnod")


def test_a_wait_ends_when_the_group_is_placed_although_it_is_lost_later(tmp_path):
    result = play(
        tmp_path, "first,a,0,5,1,6,,\nsecond,b,1,300,1,4,,\n", failures=1440, fault_time=5, duration=300
    )
    first, *later = result.read("tasks").filter(job="second").sort("start_ms").to_dicts()
    assert (first["fate"], bool(later)) == ("lost", True)
    assert job_story(result, "second")["events"][0]["text"].startswith("b waits 4 s: it needs")


def test_parents_and_the_queue_of_gangs_are_named(tmp_path):
    result = play(tmp_path, "etl,map,0,30,1,6,,\netl,reduce,0,10,1,1,map,\n", precedence=True)
    assert result.read("reasons").select("time_ms", "group", "reason").rows() == [
        (0, "reduce", "it comes after map")
    ]
    (trace := tmp_path / "gang.csv").write_text(
        "job,arrival_s,duration_s,tasks,cores,pattern,bytes\nfirst,0,30,1,6,,\ngang,1,5,2,2,allreduce,10\n"
    )
    config = result.config.model_copy(update={"trace": (trace,), "precedence": False, "network": "fluid"})
    simulate(config, tmp_path / "out")
    assert "its gang starts as one, and" in job_story(load_result(tmp_path / "out"), "gang")["summary"][1]


def test_a_refusal_and_a_move_are_told(tmp_path):
    class ServersFirst:
        def round(self, cluster, pending, now):
            if pending:
                ((self.composite,),) = (job.composites for job in pending)
                (group,) = (servers := self.composite.server_flavor).groups
                refusals = {
                    flavor: "it is too early" for flavor in self.composite.flavors if flavor is not servers
                }
                return Decisions([Placement(group, [0])], refusals=refusals, wake_at=10_000)
            (target,) = (flavor for flavor in self.composite.flavors if flavor.inc)
            placements = [Placement(group, cluster.first_fit(group)) for group in target.groups]
            return Decisions(moves=[Move(self.composite.chosen, placements, "it is time")])

    result = play(tmp_path, "j,g,0,60,1,1,,\n", policy=ServersFirst, mu=1, services="r2p2")
    story = job_story(result, "j")
    assert [event["event"] for event in story["events"]][:4] == ["refused", "chosen", "starts", "moved"]
    assert story["summary"][-1] == "g went to servers (r2p2: it is too early)."
    tasks = result.read("tasks").select("flavor", "start_ms", "fate").rows()
    assert set(tasks) == {("server", 0, "moved"), ("r2p2", 10_000, "finished")}


def test_a_result_goes_to_pandas_and_a_plain_run_replaces_a_detailed_one(tmp_path):
    rows = "<b>,a,0,30,1,6,,\nendless,a,0,,1,1,,\n"
    result = play(tmp_path, rows)
    jobs = result.to_pandas().set_index("job")
    assert (jobs.loc["<b>", "end_ms"], jobs["end_ms"].isna().sum()) == (30_000, 1)
    assert "<code>tasks</code> (2)" in result._repr_html_()
    assert "mean_flow_time_s</th><td>30.0<" in result._repr_html_()
    result = play(tmp_path, rows, detail=False)
    assert {path.stem for path in result.directory.iterdir()} == {*SCHEMAS, "run"}
    assert "run it again with --detail" in job_story(result, "<b>")["summary"][-1]
    with pytest.raises(InputError, match="only a run with --detail has the table tasks"):
        result.to_pandas("tasks")
