"""`hire run --trace`: the simulator's jobs on a real testbed."""

import polars as pl
import pytest
from live import hire, hire_json

from hire import SimConfig, load_result, simulate
from hire.common.errors import HireWarning, InputError
from hire.demo.trace import trace_scenario
from hire.p4src.program import Program
from hire.p4src.wire import spread
from hire.playback.requests import RequestWriter, rows_of
from hire.playback.run import as_played, play_on_testbed
from hire.playback.shuffle import private_binding
from hire.playback.traffic import rival_keys
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request
from hire.sim.report.experiments import load_experiments
from hire.sim.report.figures import CHAPTERS
from hire.sim.report.measures import every_run
from hire.sim.report.render import write_csv
from hire.sim.run import Run

HEADER = "job,arrival_s,duration_s,tasks,cores,pattern,steps,bytes,overlap,service,servers"
LINKS = {"topology": "leaf-spine:2,4,20", "bandwidth": "4Mbit"}
EVERY_FLAVOR = """\
ring,0,0.1,3,96,allreduce,2,20000,,,
servers,0,0.1,2,96,allreduce,2,20000,,,2
tree,0,0.1,3,96,allreduce,2,20000,0.5,sharp,
among,0,0.1,3,96,shuffle,2,20000,,,
reducers,0,0.1,2,96,shuffle,2,20000,,,2
by key,0,0.1,3,96,shuffle,2,3000,,daiet,2
keys among,0,0.1,2,96,shuffle,1,3000,,daiet,
stores,0,0.1,2,96,requests,2,5000,,,
cached,0,0.1,2,96,requests,2,5000,,netcache,2
chain,0,0.1,1,96,requests,1,5000,,netchain,
calls,0,0.1,1,96,requests,1,2000,,r2p2,
silent,0,0.3,20,1,,,,,sharp,
huge,0,0.1,1,500,,,,,,
"""


def trace_of(folder, rows, header=HEADER):
    (path := folder / "jobs.csv").write_text(f"{header}\n{rows}")
    return path


def table(folder, name, *columns):
    return load_result(folder).scan(name).select(columns).sort(columns).collect()


def test_a_policy_plans_for_no_move_and_no_chosen_path():
    assert as_played(SimConfig()).options == {"elastic": False, "paths": False}
    assert as_played(SimConfig(policy="k8")).options == {}
    with pytest.raises(InputError, match="neither moves nor chosen paths"):
        as_played(SimConfig(options={"paths": "true"}))


def test_every_flavor_is_played_and_set_beside_the_simulator(tmp_path):
    flags = LINKS | {"trace": trace_of(tmp_path, EVERY_FLAVOR), "seed": 3, "policy": "pack"}
    real, ours = tmp_path / "runs/real", tmp_path / "runs/ours"
    given = [f"--{flag}={value}" for flag, value in flags.items()]
    measured = hire_json("run", *given, "--switch=builtin", "--net=local", "--out", real, status=1)
    simulated = simulate(SimConfig(**flags, network="fluid", start_up=0.1), ours)

    assert measured.pop("testbed") == {"switch": "builtin", "net": "local", "dropped_frames": 0}
    assert measured.keys() == simulated.keys()
    assert measured["job_states"] == simulated["job_states"]
    assert (measured["job_states"]["finished"], measured["job_states"]["rejected"]) == (12, 1)
    for name, *columns in (
        ("traffic", "job", "pattern", "flavor", "steps", "compute_ms"),
        ("groups", "job", "group", "flavor", "tasks", "started", "duration_ms"),
    ):
        assert table(real, name, *columns).equals(table(ours, name, *columns))
    flavors = set(table(real, "traffic", "flavor")["flavor"])
    assert flavors == {"server", "sharp", "daiet", "netcache", "netchain", "r2p2"}
    # Receipts, probes and repeats only add to what the simulator counts.
    carried = [summary["network"]["tiers"]["host"]["bytes"] for summary in (measured, simulated)]
    assert 1 <= carried[0] / carried[1] < 2

    (experiment,), _ = load_experiments([tmp_path / "runs"])
    assert experiment.policies == ["pack", "pack (testbed)"]
    assert experiment.settings["start-up"] == "0.1 s"
    assert any("measured on packets (switch builtin, net local)" in note for note in experiment.notes)
    (figure,) = (spec for specs in CHAPTERS.values() for spec in specs if spec.name == "against-testbed")
    pairs = figure.table(experiment)
    assert len(pairs) == 12
    assert pairs["testbed_s"].mean() == pytest.approx(measured["mean_flow_time_s"], abs=1e-3)
    assert figure.draw(experiment, pairs).legends
    write_csv(every_run(experiment), tmp_path / "runs.csv")
    assert pl.read_csv(tmp_path / "runs.csv")["testbed.switch"].to_list() == [None, "builtin"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,0,1,2,1,allreduce,1,20e6,,,", "job 'a' cannot be played on a testbed: a step has 20MB"),
        ("a,0,1,2,1,allreduce,1000,2e6,,,", "would not end before 4,000 s"),
        ("a,0,1,1,1,,,,,server,\nb,3600,1,1,1,,,,,server,", "job 'b' .* would not end before 3,601 s"),
        ("a,0,1,33,1,allreduce,1,1000,,,", "at most 32 tasks"),
        ("a,0,1,17,1,shuffle,1,1000,,,", "at most 256 pairs"),
        ("a,0,1,2,1,shuffle,1,1000,,daiet,4", "daiet would keep 2 reducers"),
        ("a,0,1,2,1,requests,1,1000,,mine,", "mine cannot run: it has no data plane"),
        ("a,0,1,2,1,requests,1,1000,,lone,", "no template of the CompStore has the service lone"),
        ("\n".join(f"j{n},0,1,1,1,,,,,," for n in range(1001)), "at most 1,000 rows"),
    ],
    ids=lambda value: value[:40],
)
def test_what_cannot_be_played_is_refused_before_a_testbed_starts(row, cause, tmp_path):
    service = "{sram: 1MB, traffic: {pattern: requests}}"
    (store := tmp_path / "store.yaml").write_text(
        f"templates: {{cache: {{implementations: [mine]}}}}\nservices: {{mine: {service}, lone: {service}}}"
    )
    config = SimConfig(trace=trace_of(tmp_path, row), compstore=store, network="fluid", **LINKS)
    with pytest.raises(InputError, match=cause):
        play_on_testbed(config, pytest.fail, Program(), tmp_path / "out", print)
    assert not (tmp_path / "out").exists()


def test_a_group_waits_for_its_parents_on_packets_too(tmp_path):
    rows = "etl,map,0,0.4,2,1,\netl,reduce,0,0.1,1,1,map"
    trace = trace_of(tmp_path, rows, "job,group,arrival_s,duration_s,tasks,cores,parents")
    flags = "--precedence", "--mu=0", "--topology=single", "--switch=builtin", "--net=local"
    hire_json("run", "--trace", trace, *flags, "--out", tmp_path / "out")
    arrivals = dict(table(tmp_path / "out", "groups", "group", "arrival_ms").rows())
    assert arrivals["reduce"] >= arrivals["map"] + 400


def test_a_long_run_says_so_before_a_testbed_starts(tmp_path):
    def no_testbed(policy):
        raise KeyError

    config = SimConfig(trace=trace_of(tmp_path, "a,0,1,1,1,,,,,,\nb,100,200,1,1,,,,,,"), topology="single")
    with pytest.warns(HireWarning, match="'b' cannot end before 300 s"), pytest.raises(KeyError):
        play_on_testbed(config, no_testbed, Program(), None, print)


def test_commands_that_play_no_traffic_say_so(tmp_path):
    trace = trace_of(tmp_path, "a,0,1,2,1,shuffle,1,1000,,,")
    assert "write --trace before it" in hire("run", trace, status=2).stderr
    assert "traffic and services are left out" in hire("workload", "analyze", trace, "--json").stderr


def test_traffic_needs_a_bandwidth(tmp_path):
    trace = trace_of(tmp_path, "a,0,1,2,1,shuffle,1,1000,,,")
    with pytest.raises(InputError, match="try --bandwidth 1Mbit"):
        play_on_testbed(SimConfig(trace=trace, topology="single"), pytest.fail, Program(), None, print)


@pytest.fixture
def drawing(tmp_path):
    rows = "".join(f"j{n},{n},60,{1 + 3 * n},1\n" for n in range(30))
    return SimConfig(
        trace=trace_of(tmp_path, rows, "job,arrival_s,duration_s,tasks,cores"), topology="fat-tree:4", seed=5
    )


def test_the_demo_draws_the_simulators_services(drawing, tmp_path):
    simulate(drawing, tmp_path / "run")
    drawn = table(tmp_path / "run", "composites", "arrival_ms", "service").select(pl.col("service"))
    (arrivals,) = trace_scenario(drawing.trace[0], "fat-tree:4", 30, 5).args
    assert [service for each in arrivals for service in each.services.values()] == drawn["service"].to_list()
    assert drawn["service"].n_unique() == 8


def test_a_request_asks_for_what_was_drawn(drawing):
    run, store = Run(drawing), load_compstore()
    for job in run.jobs:
        (row,) = rows_of(job)
        request = parse_request(RequestWriter(store, run.cluster).request(1, [row]), store)
        inc = request.composites[row.serving].implementations[row.service]
        servers, *switches = row.flavors[row.service]
        assert inc.switches.count == sum(group.count for group in switches)
        assert (inc.switches.demand, inc.servers.demand) == (switches[0].demand, servers.demand)
        assert inc.servers.count == (min(servers.count, 8) if row.service == "r2p2" else servers.count)


@pytest.mark.parametrize(("slots", "switches", "stores"), [(1535, 1, 2), (1535, 4, 1), (1, 1, 3), (0, 0, 2)])
def test_rival_keys_share_a_slot_and_cover_the_stores_evenly(slots, switches, stores):
    address = "10.0.0.1", 1
    binding = private_binding()._replace(
        slots=slots, switches=[address] * switches, servers=[address] * stores
    )
    pairs = [tuple(map(spread, pair)) for pair in rival_keys(binding)]
    assert [cold.store % stores for _, cold in pairs] == [*range(stores)] * (len(pairs) // stores) != []
    for hot, cold in pairs if switches else ():
        assert (hot.slot % slots, hot.home % switches) == (cold.slot % slots, cold.home % switches)
