"""Whole runs, from Python and from the command line."""

import json
import subprocess
import sys

import polars as pl
import pytest
import typer
from rows import write_batch_tasks
from typer.testing import CliRunner

from hire.cli.sim import sim
from hire.common.errors import InputError
from hire.sim.config import SimConfig
from hire.sim.results import store as results
from hire.sim.results.store import SCHEMAS, load_result
from hire.sim.run import simulate
from hire.sim.traces.sources import load_of


@pytest.fixture
def config(tmp_path):
    return SimConfig(
        trace=write_batch_tasks(tmp_path / "t.csv"), topology="fat-tree:2", switches="random2", seed=3
    )


def untimed(summary):
    return {key: value for key, value in summary.items() if key not in ("cpu_s", "round_ms", "solver_ms")}


def tables(directory):
    result = load_result(directory)
    return [result.scan(name).drop("wall_ms", "solver_ms", strict=False).collect().rows() for name in SCHEMAS]


def hire_sim(config, *flags):
    app = typer.Typer()
    app.command()(sim)
    flags = ["--trace", str(config.trace[0]), "--topology", config.topology, *flags]
    return CliRunner().invoke(app, flags, catch_exceptions=False).stdout


def test_a_result_holds_its_configuration_and_figures(config, tmp_path):
    out = tmp_path / "new [1]" / "out"
    summary = simulate(config, out)
    result = load_result(out)
    assert (result.config, result.summary) == (config, summary)
    assert sum(summary["job_states"].values()) == summary["jobs"] == summary["job_states"]["finished"] == 40
    assert sorted(path.name for path in out.iterdir()) == sorted(
        ["run.json", *(f"{n}.parquet" for n in SCHEMAS)]
    )
    for name, schema in SCHEMAS.items():
        assert result.scan(name).collect_schema() == schema
        run = json.loads(pl.read_parquet_metadata((out / f"{name}.parquet").read_bytes())["hire"])
        assert (run["version"], run["config"]["seed"]) == (1, 3)


def test_spilling_rows_changes_nothing_and_a_seed_changes_something(config, tmp_path, monkeypatch):
    first = untimed(simulate(config, tmp_path / "a"))
    assert untimed(simulate(config.model_copy(update={"seed": 4}))) != first
    monkeypatch.setattr(results, "ROWS_IN_MEMORY", 16)
    assert untimed(simulate(config, tmp_path / "b")) == first
    assert tables(tmp_path / "a") == tables(tmp_path / "b")


def test_another_process_gets_the_same_tables_without_grpc_or_mininet(config, tmp_path):
    program = """
import sys
import hire.cli.sim
from hire.sim.config import SimConfig
from hire.sim.run import simulate
from hire.sim.traces.sources import load_of
simulate(SimConfig.model_validate_json(sys.argv[1]), sys.argv[2])
assert not {"grpc", "finsy", "mininet"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, config.model_dump_json(), tmp_path / "a"], check=True)
    simulate(config, tmp_path / "b")
    assert tables(tmp_path / "a") == tables(tmp_path / "b")


def test_an_interrupted_run_leaves_the_earlier_result_as_it_was(config, tmp_path):
    def interrupt(_share):
        raise KeyboardInterrupt

    simulate(config, out := tmp_path / "out")
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(KeyboardInterrupt):
        simulate(config, out, interrupt)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


@pytest.mark.parametrize(
    ("content", "message"), [(None, "No such file"), ("[]", "not a result"), ('{"version": 2}', "version 2")]
)
def test_only_a_whole_result_of_this_format_is_loaded(tmp_path, content, message):
    if content:
        (tmp_path / "run.json").write_text(content)
    with pytest.raises(InputError, match=message):
        load_result(tmp_path)


def test_json_has_every_promised_key(config):
    summary = json.loads(hire_sim(config, "--json", "--mu", "0", "--start", "11", "--duration", "9s"))
    promised = "jobs task_groups tasks skipped satisfied_inc_jobs served_composites served_switch_seconds "
    promised += "killed_tasks mean_detour mean_hops latency_ms mean_flow_time_s rounds cpu_s"
    assert set(promised.split()) <= set(summary)
    assert (summary["jobs"], summary["served_composites"], summary["simulated_s"]) == (10, None, 9)
    assert list(summary["latency_ms"]) == ["p50", "p90", "p99"]


def test_faults_lengthen_the_flow_time(config):
    calm, faulty = (
        json.loads(hire_sim(config, "--json", *f.split())) for f in ("", "--slow .5 --failures 999")
    )
    assert calm["lost_tasks"] == 0 < faulty["lost_tasks"]
    assert calm["mean_flow_time_s"] < faulty["mean_flow_time_s"]


def test_without_json_it_prints_a_table(config):
    text = hire_sim(config, "--switches", "Random2", "--preset", "PAPER")
    assert "40 jobs, 80 task groups" in text
    assert "netchain" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mu 1.5", "--mu: should be less than or equal to 1"),
        ("--mu nan", "--mu: should be"),
        ("--duration soon", "--duration: 'soon' is not a time"),
        ("--duration 0", "--duration: should be greater than 0"),
        ("--start=-1", "--start: '-1' is negative"),
        ("--duration 1m --warm-up 2m", "--warm-up: should be shorter"),
        ("--switches random", "--switches: unknown value 'random'; did you mean 'random2'"),
        ("--slow 5", "--slow: should be less than or equal to 0.9"),
        ("--fault-time 0", "--fault-time: should be greater than or equal to 1"),
        ("--tenants 0", "--tenants: should be greater than or equal to 1"),
        ("--preset papr", "did you mean 'paper'"),
        ("--policy hier", "did you mean 'hire'"),
        ("--topology fat-tree:3", "even k"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_is_written(config, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        hire_sim(config, *flags.split(), "--out", str(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_an_output_that_is_a_file_is_refused(config):
    with pytest.raises(InputError, match="cannot write a result there"):
        simulate(config, config.trace[0])


@pytest.mark.parametrize(
    ("flags", "load"),
    [({}, 0.00085), ({"load": 1}, 1), ({"preset": "paper"}, 1), ({"topology": "fat-tree:26"}, 0.23)],
)
def test_the_built_in_workload_is_fitted_unless_a_load_or_the_preset_is_given(flags, load):
    config = SimConfig(**{"topology": "fat-tree:4"} | flags)
    assert load_of(config) == load_of(SimConfig.model_validate(config.model_dump(mode="json"))) == load


def test_a_fitted_workload_leaves_no_job_waiting():
    summary = simulate(SimConfig(topology="fat-tree:4"))
    assert (summary["load"], summary["job_states"]["waiting"]) == (0.00085, 0)
    assert summary["job_states"]["finished"] > 10
