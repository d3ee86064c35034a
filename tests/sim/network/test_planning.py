"""How `hire-plus` and `pack` place jobs whose traffic is known. A server's link carries 1 MB a second."""

import numpy as np
import pytest
from choices import occupy
from rounds import Rounds

from hire import SimConfig, load_result, simulate
from hire.scheduler.model import MOVE_PAUSE_MS
from hire.scheduler.policies.hire_plus import HirePlus
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.expansion import expand
from hire.scheduler.requests.parsing import parse_request

HEADER = "job,arrival_s,duration_s,tasks,cores,pattern,steps,bytes,overlap,service,servers"
ONE_TREE_A_SWITCH = (
    "services: {sharp: {shape: tree, fan-in: 32, servers-kept: 0%, sram: 12MB, range: {sram: [12MB, 12MB]}}}"
)


@pytest.fixture
def play(tmp_path):
    def play(*jobs, policy="hire-plus", racks="leaf-spine:4,1,4", fan_in=32, servers="", **flags):
        """A job is (arrival, steps, workers), and computes for 1 s a step. The first has `servers`."""
        rows = [
            f"j{n},{at},{steps},{workers},96,allreduce,{steps},1e6,0,sharp," + ("" if n else servers)
            for n, (at, steps, workers) in enumerate(jobs)
        ]
        (tmp_path / "t.csv").write_text("\n".join([HEADER, *rows]))
        (tmp_path / "c.yaml").write_text(ONE_TREE_A_SWITCH.replace("32", str(fan_in)))
        flags |= {"trace": tmp_path / "t.csv", "compstore": tmp_path / "c.yaml", "topology": racks}
        config = SimConfig(policy=policy, network="fluid", bandwidth="8Mbit", think_time=0, **flags)
        simulate(config, tmp_path / "out")
        result = load_result(tmp_path / "out")
        traffic = result.scan("traffic").sort("job").collect().to_dicts()
        ends = [
            (row["flavor"], row["steps"], pytest.approx(row["end_ms"] / 1000, abs=0.01)) for row in traffic
        ]
        return ends, result.scan("moves").select("job", "target").collect().rows()

    return play


@pytest.mark.parametrize("policy", ["hire-plus", "pack"])
def test_workers_and_tree_share_a_rack(play, policy):
    assert play((0, 1, 4), (0, 1, 4), policy=policy, oversubscription=4) == ([("sharp", 1, 2)] * 2, [])


@pytest.mark.parametrize(("policy", "flavor"), [("hire-plus", "server"), ("pack", "sharp")])
def test_a_tree_that_saves_nothing_is_left_to_others(play, policy, flavor):
    """A ring of two sends no more than a tree."""
    assert play((0, 1, 2), policy=policy)[0] == [(flavor, 1, 2)]


@pytest.mark.parametrize(("paths", "ends"), [(True, ("sharp", 1, 5)), (False, ("server", 1, 8))])
def test_one_switch_sums_two_racks_only_if_their_paths_are_spread(play, paths, ends):
    flags = {"racks": "leaf-spine:2,4,4", "oversubscription": 4, "options": {"paths": paths}}
    assert play((0, 1, 8), **flags)[0] == [ends]


@pytest.mark.parametrize("exact_steps", [0, 100])
def test_a_ring_becomes_a_tree_and_keeps_its_steps(play, exact_steps):
    """Three workers take 1 + 4 / 3 s a step in a ring, and 2 s in a tree."""
    ends, moves = play((0, 7, 4), (0, 20, 3), racks="leaf-spine:1,1,7", exact_steps=exact_steps)
    assert moves == [("j1", "sharp")]
    assert ends == [("sharp", 7, 14), ("sharp", 20, 14 + MOVE_PAUSE_MS / 1000 + 14 * 2)]


def test_no_two_edges_of_a_deep_tree_share_a_link(play):
    """Four leaves and three spines. A spine reaches another through a rack with no worker."""
    flags = {"racks": "leaf-spine:6,3,2", "oversubscription": 2 / 3, "fan_in": 2}
    assert play((0, 1, 8), **flags)[0] == [("sharp", 1, 2)]


def test_a_tree_gives_way_to_one_that_saves_more(play):
    ends, moves = play((0, 200, 3), (10, 50, 8), racks="leaf-spine:1,1,11")
    assert moves == [("j0", "server"), ("j0", "sharp")]
    assert ends[1] == ("sharp", 50, 110)


def test_what_moves_down_leaves_the_newcomer_its_servers(play):
    """The first would need two parameter servers, and the second's workers take all that are free."""
    ends, moves = play((0, 200, 3), (10, 50, 8), racks="leaf-spine:1,1,11", servers="2")
    assert (moves, [flavor for flavor, *_ in ends]) == ([], ["sharp", "server"])


def test_a_composite_stays_on_servers_while_its_workers_wait():
    workers = {"template": "server", "implementations": {"server": {"containers": 5, "cpu": 90}}}
    sums = {"template": "aggregator", "traffic": {"pattern": "allreduce", "bytes": "1GB"}}
    sums["implementations"] = {"sharp": {}, "server": {"containers": 1, "cpu": 1}}
    document = {"name": "r", "composites": {"w": workers, "sums": sums}, "connections": [["w", "sums"]]}
    request = parse_request(document, load_compstore())
    cluster = SimConfig(topology="single", network="fluid").empty_cluster()
    options = {name: list(each.implementations.values()) for name, each in request.composites.items()}
    job, rounds = expand(request, options, cluster, 0), Rounds(HirePlus(), cluster)
    other = occupy(cluster, [0], 22 * 10**6)
    rounds.hold([job])
    cluster.vacate(other, np.array([0]))
    assert not rounds.hold([job], 10_000).moves
    assert (job.groups[0].started, job.composites[1].chosen.name) == (4, "server")


def test_a_request_whose_services_are_over_its_quota_only_together_is_rejected(tmp_path):
    (tmp_path / "c.yaml").write_text("default-quota: {sram: 12MB}")
    cache = "{template: cache, implementations: {netcache: {sram: 8MB}}}"
    (tmp_path / "r.yaml").write_text(f"name: r\nduration: 1s\ncomposites: {{a: {cache}, b: {cache}}}")
    config = SimConfig(trace=tmp_path / "r.yaml", compstore=tmp_path / "c.yaml", topology="single")
    simulate(config, tmp_path / "out")
    assert load_result(tmp_path / "out").scan("jobs").collect()["state"].to_list() == ["rejected"]
