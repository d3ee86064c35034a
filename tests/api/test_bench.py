import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from live import hire_json
from typer.testing import CliRunner

import hire
from hire.bench.comparison import Comparison
from hire.bench.links import busiest_link, describe_links
from hire.bench.plans import PLANS, REQUEST
from hire.bench.runner import Measurement, measure
from hire.cli.main import app
from hire.scheduler.requests.compstore import load_compstore
from hire.topologies.speeds import Shaping

SHAPE = "leaf-spine:2,2,3"
TOPOLOGY = load_compstore().topology(SHAPE)


@pytest.fixture(scope="module")
def cluster():
    with hire.live_cluster(SHAPE, switch="builtin", net="local") as cluster:
        yield cluster


def small(service, clients=2):
    plan = PLANS[service]
    return replace(
        plan, clients=clients, servers=min(plan.servers, 2), size=min(plan.size, 3000), keys=min(plan.keys, 5)
    )


def test_every_service_has_a_plan_that_fits_its_own_topology():
    store = load_compstore()
    assert set(PLANS) == set(store.services)
    for plan in PLANS.values():
        for flavor, request in plan.requests(plan.network()).items():
            clients, measured = hire.plan([request], plan.topology)["requests"][0]["composites"].values()
            assert measured["implementation"] == (flavor if flavor == plan.service else "server")
            assert len(set(clients["servers"])) == plan.clients
            assert not set(clients["servers"]) & set(measured["servers"])
            assert len(set(measured["servers"])) in (0, plan.servers)


@pytest.mark.parametrize(
    ("changes", "name", "flags", "links"),
    [
        ({}, None, (), "links of 500kbit/s to 1.25Mbit/s"),
        ({}, None, ("2Mbit", 5), "links of 1Mbit/s to 2Mbit/s"),
        ({}, "fat-tree:4", (), "links of 500kbit/s"),
        ({"bandwidth": None}, None, (None, None, "2ms"), "unlimited links, delayed by up to 2 ms"),
    ],
)
def test_flags_override_a_plans_links(changes, name, flags, links):
    plan = replace(PLANS["distcache"], **changes)
    assert describe_links(plan.network(name, Shaping.from_flags(*flags))) == links


@pytest.mark.parametrize("service", PLANS)
def test_each_load_gets_right_answers_from_its_service(cluster, service):
    plan = small(service)
    cluster.submit(plan.requests(TOPOLOGY)[service])

    def prepare(rank):
        seat = {"rank": rank} if plan.load.collective else {}
        client = clients.enter_context(cluster.open(plan.orders.composite, f"h{rank + 1}", **seat))
        return plan.load(client, plan.orders._replace(rank=rank))

    def play(load):
        """In the last call, only rank 1 wants to stop."""
        votes = [True] * 3 + [load.orders.rank == 0]
        return [load.call(vote) for vote in votes], load.wrong, load.client.implementation

    with ExitStack() as clients, ThreadPoolExecutor() as pool:
        clients.callback(cluster.cancel, REQUEST)
        assert list(pool.map(play, [prepare(0), prepare(1)])) == [
            ([True, True, True, not plan.load.collective], 0, service),
            ([True, True, True, False], 0, service),
        ]


@pytest.mark.parametrize("service", PLANS)
def test_each_load_notices_wrong_answers(service):
    client = Mock(
        **{
            "get.return_value": b"stale",
            "add.return_value": 0,
            "compare_and_set.return_value": False,
            "allreduce.side_effect": lambda vector: vector + np.float32(0.001),
            "reduce.side_effect": lambda pairs: pairs | {"word0": 0},
        }
    )
    plan = small(service, clients=1)
    load = plan.load(client, plan.orders)
    for _ in range(100):
        load.call(True)
    assert load.wrong == (client.get.call_count or 100) > 0


def reporting(*reports):
    """A client whose rank picks its report."""
    return (
        sys.executable,
        "-c",
        f"import json, sys; print(); input(); print(); input(); print({reports}[json.loads(sys.argv[1])[2]])",
    )


def test_reports_become_a_rate_and_quantiles_and_a_collective_call_counts_once(cluster):
    program = reporting([[0.1, 0.1, 0.1], 0], [[0.1, 0.1, 0.4], 0])
    apart, together = (
        measure(cluster.testbed, TOPOLOGY, "f", ["h1", "h2"], small(service).orders, program)
        for service in ("netcache", "sharp")
    )
    assert apart == pytest.approx(("f", 15, "reads/s", 100, 385, 6, None, None))
    assert together == pytest.approx(("f", 7.5 * 3000 * 8 / 1e6, "Mbit/s", 100, 385, 3, None, None))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (reporting([[0.1], 2], [[0.1], 1]), "f gave 3 wrong answers"),
        (reporting([[0.1], 0]), "the client on h2 failed: IndexError"),
    ],
)
def test_a_wrong_answer_or_a_failed_client_gives_no_figure(cluster, program, message):
    with pytest.raises(hire.HireError, match=message):
        measure(cluster.testbed, TOPOLOGY, "f", ["h1", "h2"], small("netcache").orders, program)


def test_the_speedup_is_over_the_best_server_flavor():
    inc, slow, fast = (Measurement(str(rate), rate, "calls/s", 1.0, 2.0, 9, None, None) for rate in (3, 1, 4))
    report = Comparison(inc, [slow, fast]).as_json()
    assert (report["speedup"], report["server"]["flavor"], len(report["server_flavors"])) == (0.75, "4", 2)


def test_the_busiest_link_is_judged_by_its_share():
    topology = TOPOLOGY.shaped(Shaping.from_flags("1Mbit", 3))
    rates = {way: 0 for ends in topology.link_names for way in (ends, ends[::-1])}
    uplink, host_link = topology.link_names[0][::-1], topology.link_names[-1]
    assert busiest_link(topology, rates | {uplink: 4e5, host_link: 7e5}) == (" -> ".join(uplink), 0.8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("shrap", "did you mean 'sharp'"),
        ("r2p2 --size 1kB", "--size has no meaning for r2p2"),
        ("sharp --keys 5", "--keys has no meaning for sharp"),
        ("sharp --size 1GB", "from 8B to 64MB"),
        ("sharp --size 10MB", "over 21 minutes on the servers' links"),
        ("netcache --size 1MB", "over 266 minutes"),
        ("sharp --duration 0s", "more than 0"),
        ("sharp --topology single", "need a host each"),
        ("sharp --parameter ram=1MB", "did you mean 'sram'"),
        ("sharp --chart chart.txt", "name a .png"),
    ],
)
def test_bad_flags_are_refused_before_anything_starts(arguments, message, monkeypatch):
    monkeypatch.delattr("hire.cluster.new_testbed")
    with pytest.raises(hire.InputError, match=message):
        CliRunner().invoke(app, ["bench", *arguments.split()], catch_exceptions=False)


def test_the_command_measures_each_flavor_within_its_links_rate_and_draws_them(tmp_path):
    flags = "--switch builtin --net local --bandwidth 4Mbit --clients 2 --size 32kB --duration 1ms"
    report = hire_json("bench", "SHArP", *flags.split(), "--chart", "new/chart.svg", cwd=tmp_path)
    flavors = {each["flavor"]: each for each in (report["inc"], *report["server_flavors"])}
    assert list(flavors) == ["sharp", "ring", "parameter-servers"]
    for name, most in {"sharp": 4.2, "ring": 4.5, "parameter-servers": 2.2}.items():
        each = flavors[name]
        assert each["unit"] == "Mbit/s" and 0 < each["throughput"] < most
        assert 0 < each["p50_ms"] <= each["p99_ms"] and each["utilization"] > 0
        assert f"<!-- {name} -->" in (tmp_path / "new/chart.svg").read_text()
    assert "h3" in flavors["parameter-servers"]["busiest_link"]
    assert report["speedup"] == pytest.approx(
        report["inc"]["throughput"] / report["server"]["throughput"], 1e-3
    )
