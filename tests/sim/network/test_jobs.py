"""Jobs on a fluid network, against times worked out by hand. A link carries 1 MB a second."""

from types import SimpleNamespace

import numpy as np
import pytest

from hire.common.errors import HireWarning, InputError
from hire.scheduler.framework.loading import load_policy
from hire.scheduler.model import Decisions, Placement
from hire.scheduler.plugins.paths import LeastLoadedPaths
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.config import SimConfig
from hire.sim.engine.loop import Engine
from hire.sim.models.faults import LinkOutage, Outage, Slowness, SwitchOutage
from hire.sim.models.inc import trace_jobs
from hire.sim.network.steps import Network
from hire.sim.results.recorder import Recorder
from hire.sim.results.store import load_result, scratch_tables
from hire.sim.run import simulate
from hire.sim.traces.sources import load_trace

USUAL = {"job": "j", "arrival_s": 0, "duration_s": 1, "tasks": 4, "cores": 96, "pattern": "allreduce"}
USUAL |= {"steps": 1, "bytes": 1e6, "overlap": "", "service": "", "servers": ""}
LINKS = {"topology": "leaf-spine:1,4,8", "network": "fluid", "bandwidth": "8Mbit"}


class At:
    """Places each job's workers on the given servers, and notes the links' loads."""

    def __init__(self, **servers):
        self.servers, self.loads = servers, []

    def round(self, cluster, pending, now):
        self.loads.append(cluster.link_loads.copy())
        return Decisions([Placement(job.groups[0], np.array(self.servers[job.name])) for job in pending])


@pytest.fixture
def trace(tmp_path):
    def write(*rows):
        lines = [USUAL, *((USUAL | row).values() for row in rows)]
        (tmp_path / "t.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
        return tmp_path / "t.csv"

    return write


def play(path, policy="least-loaded", faults=None, **flags):
    """The rows of the table `traffic`, each with `run_s`, and the table `links`."""
    config = SimConfig(trace=path, **LINKS | flags)
    cluster, store = config.empty_cluster(), load_compstore(config.compstore)
    jobs = trace_jobs(load_trace(config), store, config.mu, servers=cluster.servers)
    with scratch_tables(None) as tables:
        network = Network(cluster, tables, 0, config.exact_steps)
        recorder, faults = Recorder(cluster, tables), faults and iter(faults)
        Engine(cluster, load_policy(policy), jobs, recorder, 0, faults=faults, network=network).run()
        rows, links = tables.scan("traffic").collect().to_dicts(), tables.scan("links").collect()
    assert links["peak_load"].max() <= 100 + 1e-6
    return [
        row | {"run_s": row["end_ms"] and (row["end_ms"] - row["start_ms"]) / 1000} for row in rows
    ], links


def seconds(*args, **flags):
    return pytest.approx([row["run_s"] for row in play(*args, **flags)[0]], rel=1e-3)


CLOSED_FORMS = [
    ({}, 2 * 3 / 4),
    ({"tasks": 8}, 2 * 7 / 8),
    ({"servers": 1}, 4),
    ({"servers": 2}, 2),
    ({"tasks": 2, "servers": 4}, 1),
    ({"service": "sharp"}, 1),
    ({"pattern": "shuffle"}, 3 / 4),
    ({"pattern": "shuffle", "servers": 1}, 4),
    ({"pattern": "shuffle", "servers": 1, "tasks": 7, "service": "daiet"}, 7 * (1 - 0.8)),
    ({"pattern": "requests", "tasks": 7}, 7),
    ({"pattern": "requests", "tasks": 7, "service": "netcache"}, 7 * (1 - 0.75)),
    ({"pattern": "requests", "service": "r2p2"}, 4),
    ({"tasks": 1}, 0),
]


@pytest.mark.parametrize("exact_steps", [0, 3])
def test_closed_forms(trace, exact_steps):
    rows = [
        {"job": f"j{i}", "arrival_s": 50 * i, "steps": 3, "duration_s": 3} | row
        for i, (row, _) in enumerate(CLOSED_FORMS)
    ]
    jobs, _ = play(trace(*rows), "pack", exact_steps=exact_steps)
    sending = np.array([3 * time for _, time in CLOSED_FORMS])
    assert [job["communication_ms"] / 1000 for job in jobs] == pytest.approx(sending, abs=1e-6)
    assert [job["run_s"] for job in jobs] == pytest.approx(3 + sending)
    assert [job["flavor"] for job in jobs] == [row.get("service", "server") for row, _ in CLOSED_FORMS]


@pytest.mark.parametrize("steps", [2, 200])
def test_overlap_hides_traffic_but_never_computing(trace, steps):
    rows = [{"duration_s": 2 * steps, "steps": steps, "overlap": overlap} for overlap in (0.5, 1)]
    assert seconds(trace(rows[0], rows[1] | {"job": "k", "arrival_s": 999})) == [2.5 * steps, 2 * steps]


def test_delay_counts_once_for_each_hop_of_the_ring(trace):
    assert seconds(trace({}), delay="10ms") == [1 + 1.5 + 6 * 0.02]


def test_two_jobs_share_an_uplink_until_the_shorter_ends(trace):
    path = trace({"job": "a", "tasks": 2}, {"job": "b", "tasks": 2, "bytes": 3e6})
    flags = {"topology": "leaf-spine:2,1,2", "oversubscription": 2}
    assert seconds(path, At(a=[0, 2], b=[1, 3]), **flags) == [1 + 2, 1 + 4]
    assert seconds(path, At(a=[0, 1], b=[2, 3]), **flags) == [1 + 1, 1 + 3]


def test_links_are_recorded_by_tier_and_policies_see_their_load(trace):
    policy = At(j=[0, 2], later=[1])
    path = trace({"tasks": 2}, {"job": "later", "arrival_s": 1.5, "tasks": 1})
    _, links = play(path, policy, topology="leaf-spine:2,1,2", oversubscription=1)
    second = links.filter(time_ms=1000).select("tier", "bytes", "mean_load", "busiest_load").rows()
    assert second == [("host", 4e6, 50, 100), ("tor-core", 4e6, 50, 50)]
    assert links["bytes"].sum() == pytest.approx(8e6)
    assert policy.loads[1].tolist() == [[0.5, 0.5], [0.5, 0.5], [1, 1], [0, 0], [1, 1], [0, 0]]


def test_a_tree_carries_the_vector_once_each_way_on_each_link(trace, tmp_path):
    (tmp_path / "c.yaml").write_text("services: {sharp: {shape: tree, fan-in: 2, sram: 1MB}}")
    flags = {"topology": "leaf-spine:2,1,2", "oversubscription": 2, "compstore": tmp_path / "c.yaml"}
    (job,), links = play(trace({"service": "sharp"}), "hire-plus", **flags)
    assert (job["run_s"], links["bytes"].sum()) == pytest.approx((1 + 1, 6 * 2 * 1e6))


@pytest.mark.parametrize(
    ("entry", "sending_s"),
    [
        ("sram: 20kB, traffic: {pattern: allreduce, window: 50%}", 100 * 0.02001 + 0.02),
        # 4 MB come in, at 10 % of the switch's 12 MB a second
        ("recirculation: 10%, traffic: {pattern: allreduce, recirculates: 100%}", 4 / 1.2 + 0.02),
    ],
)
def test_the_resources_of_a_users_service_bound_its_rate(trace, tmp_path, entry, sending_s):
    (tmp_path / "c.yaml").write_text(f"services: {{mine: {{shape: tree, {entry}}}}}")
    flags = {"compstore": tmp_path / "c.yaml", "delay": "10ms"}
    assert seconds(trace({"service": "mine"}), "pack", **flags) == [1 + sending_s]


def test_rails_add_up(trace):
    assert seconds(trace({}), topology="rails:1,4,1,4") == [1 + 1.5 / 4]


def test_a_wide_shuffle_is_taken_by_racks(trace):
    (job,), _ = play(trace({"pattern": "shuffle", "tasks": 240}), topology="leaf-spine:4,1,60")
    assert job["run_s"] == pytest.approx(1 + 60 * 180 / 240)


@pytest.mark.parametrize("exact_steps", [0, 4])
def test_a_step_waits_for_its_slowest_worker(trace, exact_steps):
    path, faults = trace({"tasks": 2, "steps": 4, "duration_s": 4}), [Slowness(4000, 1, 3)]
    assert seconds(path, At(j=[0, 1]), faults, exact_steps=exact_steps) == [2 * 2 + 2 * 4]


@pytest.mark.parametrize("exact_steps", [0, 1])
def test_flows_go_round_a_failed_link_and_wait_if_there_is_no_way(trace, exact_steps):
    path = trace({"tasks": 2, "bytes": 4e6, "overlap": 1})
    flags = {"topology": "leaf-spine:2,2,1", "exact_steps": exact_steps}
    one = [LinkOutage(2000, 0, True)]
    both = [*one, LinkOutage(3000, 2, True), LinkOutage(10_000, 0, False)]
    assert seconds(path, At(j=[0, 1]), one, **flags) == [4]
    assert seconds(path, At(j=[0, 1]), both, **flags) == [4 + 7]


class Routed(At):
    """`At`, with the paths that `hire-plus` would choose."""

    def __init__(self, **servers):
        super().__init__(**servers)
        self.event_listeners = [LeastLoadedPaths()]

    def round(self, cluster, pending, now):
        decisions = super().round(cluster, pending, now)
        self.event_listeners[0].finish(SimpleNamespace(decisions=decisions))
        return decisions


@pytest.mark.parametrize("exact_steps", [0, 1])
def test_chosen_paths_part_flows_that_ordinary_routes_join_until_a_link_fails(trace, exact_steps):
    """Both jobs have servers of one parity, which the ordinary routes send over one spine."""
    path = trace(*({"job": name, "tasks": 2, "bytes": 4e6, "overlap": 1} for name in "ab"))
    flags, servers = {"topology": "leaf-spine:2,2,4", "exact_steps": exact_steps}, {"a": [0, 4], "b": [2, 6]}
    assert seconds(path, At(**servers), **flags) == [8, 8]
    assert seconds(path, Routed(**servers), **flags) == [4, 4]
    assert seconds(path, Routed(**servers), [LinkOutage(2000, 0, True)], **flags) == [2 + 4, 2 + 4]


def test_a_job_starts_again_elsewhere_when_its_switch_fails(trace):
    path = trace({"tasks": 2, "service": "sharp"})
    flags = {"topology": "leaf-spine:2,1,2", "oversubscription": 1}
    (lost, again), _ = play(path, "pack", [SwitchOutage(1500, 1, True)], **flags)
    assert (lost["end_ms"], again["flavor"], again["run_s"]) == (None, "sharp", 2)


def test_traffic_that_had_finished_does_not_start_again_with_its_gang(tmp_path):
    (tmp_path / "r.yaml").write_text("""name: r
duration: 1s
composites:
  w: {template: server, implementations: {server: {containers: 1, cpu: 96}}}
  brief: {template: cache, implementations: {server: {cpu: 96}}, traffic: {pattern: requests, bytes: 1MB}}
  long: {template: cache, implementations: {server: {cpu: 96}}, traffic: {pattern: requests, bytes: 20MB}}
connections: [[w, brief], [w, long]]
""")
    rows, _ = play(tmp_path / "r.yaml", faults=[Outage(10_000, 0, True)])
    assert [row["steps"] for row in rows] == [1, 0, 1]


@pytest.mark.parametrize("policy", ["hire-plus", "hire", "k8"])
def test_every_job_of_a_training_workload_finishes_despite_faults(policy, tmp_path):
    faults = {"failures": 10, "switch_failures": 60, "link_failures": 20, "slow": 0.1, "fault_time": 30}
    flags = {"workload": "training", "topology": "rails:2,2,2,2", "network": "fluid", "seed": 1}
    summary = simulate(SimConfig(policy=policy, **flags, **faults), tmp_path)
    assert summary["job_states"]["finished"] == summary["network"]["finished"] == summary["jobs"] > 2
    assert summary["lost_tasks"] > 0
    assert max(tier["peak_load"] for tier in summary["network"]["tiers"].values()) <= 100
    assert load_result(tmp_path).config.network == "fluid"


def test_flags_and_columns_that_would_do_nothing_are_reported(trace):
    with pytest.warns(HireWarning) as warned:
        summary = simulate(SimConfig(trace=trace({}), topology="single", bandwidth="1Gbit", think_time=0))
    assert (summary["mean_flow_time_s"], summary["network"]) == (1, None)
    assert {str(each.message) for each in warned} >= {
        "--bandwidth has no effect without --network fluid",
        "the jobs' traffic takes no time without --network fluid",
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"pattern": "ring"}, ":2: pattern should be allreduce, shuffle or requests, not 'ring'"),
        ({"pattern": ""}, ":2: a row with bytes needs a pattern"),
        ({"bytes": ""}, "needs bytes"),
        ({"duration_s": ""}, "needs duration_s"),
        ({"overlap": 50}, "overlap should be a share from 0 to 1, not 50"),
        ({"steps": 0.5}, "steps should be a whole number"),
        ({"service": "sharpp"}, "did you mean 'sharp'"),
        ({"service": "netcache"}, "netcache does not serve the pattern allreduce; choose from sharp, server"),
    ],
)
def test_a_bad_row_gets_its_cause(trace, row, message):
    with pytest.raises(InputError, match=message):
        play(trace(row))


def flavors(path, **flags):
    """For each job: the tasks of each group of its INC flavor, by that flavor's name."""
    config = SimConfig(trace=path, **flags)
    jobs = trace_jobs(load_trace(config), load_compstore(config.compstore), config.mu, 0, config.service_mix)
    return [
        {f.name: [group.count for group in f.groups] for c in job.composites for f in c.flavors if f.inc}
        for job in jobs
    ]


def test_mu_is_the_share_of_jobs_that_keep_the_service_that_they_name(trace):
    path = trace(*({"job": f"j{i}", "service": "SHARP" * (i % 2)} for i in range(200)))
    assert flavors(path) == [{}, {"sharp": [4, 1]}] * 100
    assert sum(map(len, flavors(path, mu=0.3))) == pytest.approx(30, abs=3)


def test_jobs_that_name_no_service_draw_from_the_mix(trace):
    plain = {"pattern": "", "bytes": ""}
    path = trace(*({"job": f"j{i}"} | plain for i in range(8)), {"job": "sums"})
    *drawn, sums = (next(iter(job)) for job in flavors(path, services="netcache=3, Sharp"))
    assert (drawn.count("netcache"), drawn.count("sharp"), sums) == (6, 2, "sharp")


@pytest.mark.parametrize(
    ("entry", "tasks"),
    [
        ("switches: 5, servers-kept: 25%", [10, 5]),
        ("shape: tree, fan-in: 16, servers-kept: 0%", [5]),
        ("fan-in: 8, servers-kept: 50%", [20, 3]),
    ],
)
def test_a_users_entry_sets_the_tasks_of_a_drawn_flavor(trace, tmp_path, entry, tasks):
    (tmp_path / "c.yaml").write_text(f"services: {{mine: {{{entry}}}}}")
    path = trace({"pattern": "", "bytes": "", "tasks": 40})
    assert flavors(path, compstore=tmp_path / "c.yaml", services="mine") == [{"mine": tasks}]


REQUEST = """
name: train
arrival: [0s, 1m]
duration: 2s
composites:
  workers: {template: server, implementations: {server: {containers: 4, cpu: 96}}}
  sums:
    template: aggregator
    implementations: {sharp: {}, server: {cpu: 96, algorithm: ALGORITHM}}
    traffic: {pattern: allreduce, steps: 2, bytes: 1MB}
connections: [[workers, sums]]
"""


@pytest.mark.parametrize(
    ("algorithm", "mu", "sending_s"), [("ring", 1, 1), ("ring", 0, 1.5), ("parameter-servers", 0, 4)]
)
def test_a_request_file_arrives_at_its_times(tmp_path, algorithm, mu, sending_s):
    newline = "\r\n" if mu else "\r"
    (tmp_path / "r.yaml").write_text(REQUEST.replace("ALGORITHM", algorithm), "utf-8-sig", newline=newline)
    jobs, _ = play(tmp_path / "r.yaml", "hire-plus", mu=mu)
    assert [(job["job"], job["arrival_ms"]) for job in jobs] == [("train", 0), ("train#2", 60_000)]
    assert [job["run_s"] for job in jobs] == pytest.approx([2 + 2 * sending_s] * 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1m]", "soon]", r":3: arrival\[1\]: 'soon' is not a time"),
        ("duration: 2s", "", ":10: .*needs a duration"),
        ("[[workers, sums]]", "[]", ":10: .*connect this composite"),
        ("steps", "step", ":10: .*did you mean 'steps'"),
    ],
)
def test_a_bad_request_gets_its_line(tmp_path, old, new, message):
    (tmp_path / "r.yaml").write_text(REQUEST.replace("ALGORITHM", "ring").replace(old, new))
    with pytest.raises(InputError, match=message):
        play(tmp_path / "r.yaml")


def test_pack_takes_inc_only_where_the_tree_can_follow_the_racks(trace, tmp_path):
    (tmp_path / "c.yaml").write_text("services: {sharp: {shape: tree, fan-in: 2, sram: 1MB}}")
    path = trace({"service": "sharp"})
    flags = {"topology": "fat-tree:4", "oversubscription": 4, "bandwidth": "8Mbit"}
    for store, flavor, sending_s in ((tmp_path / "c.yaml", "sharp", 4), (None, "server", 4 * 1.5)):
        (job,), _ = play(path, "pack", compstore=store, **flags)
        assert (job["flavor"], job["run_s"]) == (flavor, pytest.approx(1 + sending_s))


@pytest.mark.parametrize("exact_steps", [0, 1])
def test_start_up_delays_the_first_step(trace, exact_steps):
    flags = LINKS | {"trace": trace({}), "exact_steps": exact_steps, "think_time": 0}
    network = simulate(SimConfig(**flags, start_up="300ms"))["network"]
    assert (network["mean_run_s"], network["mean_completion_s"]) == pytest.approx((2.5, 2.8))
