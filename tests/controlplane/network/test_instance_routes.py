"""Packets take the paths that were chosen for their instance, as the links' counters show."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from live import SWITCHES, eventually

import hire

WORKERS, NUMBERS = 6, 256 * 20
VECTOR_BYTES = 20 * (1024 + 118)
"""What a worker's vector takes on a link, without the few small packets of each call."""
FLAVORS = {"sharp": {"locality": "tor"}, "server": {"hosts": "h1"}}


@pytest.fixture(scope="module", params=SWITCHES)
def cluster(request):
    with hire.live_cluster("leaf-spine:2,3,3", switch=request.param, net="local") as cluster:
        yield cluster


def start(cluster, flavor):
    workers = hire.composite("server", {"server": {"containers": WORKERS, "spread": "server"}})
    traffic = {"pattern": "allreduce", "bytes": "20kB"}
    sums = hire.composite("aggregator", {flavor: FLAVORS[flavor]}, traffic=traffic)
    assert cluster.submit(hire.request("a", {"w": workers, "x": sums}, [("w", "x")]))["live"]


def paths(cluster):
    return cluster.request("a")["composites"]["x"]["paths"]


def written_routes(cluster):
    """How many entries the switches have for instances' paths, once that is all that they should have."""

    def written():
        entries = [cluster.entries(switch) for switch in cluster.call("GET", "/v1/status?quick")["switches"]]
        return all(each["actual"] == each["desired"] for each in entries) and entries

    return sum(
        entry["table"] == "instance_routes" for each in eventually(written) for entry in each["actual"]
    )


def vectors_carried(cluster):
    """By direction of a link between switches: how many vectors one allreduce sends over it."""

    def carried():
        links = cluster.testbed.ask("links")["links"]
        return Counter({(a, b): count for a, b, count in links if "h" not in (a[0], b[0])})

    def work(rank):
        with cluster.open("a/x", rank=rank, retry_after=5) as client:
            return set(client.allreduce(np.full(NUMBERS, rank)))

    written_routes(cluster)
    before = carried()
    with ThreadPoolExecutor(WORKERS) as pool:
        assert list(pool.map(work, range(WORKERS))) == [{15}] * WORKERS
    return +Counter({way: count // VECTOR_BYTES for way, count in (carried() - before).items()})


def hops(chosen):
    return Counter(hop for path in chosen for hop in pairwise(path["switches"]))


@pytest.mark.parametrize("flavor", FLAVORS)
def test_three_workers_of_a_rack_send_over_three_spines(cluster, flavor):
    """The ordinary routes would lead all three over one."""
    start(cluster, flavor)
    assert [path["followed"] for path in paths(cluster)] == [True] * 6
    carried = vectors_carried(cluster)
    assert carried == hops(paths(cluster)) and list(carried.values()) == [1] * 12
    cluster.cancel("a")
    assert written_routes(cluster) == 0


def test_paths_outlast_the_controller_and_give_way_while_a_link_is_down(cluster):
    start(cluster, "sharp")
    chosen, entries = paths(cluster), written_routes(cluster)
    cluster.kill_controller()
    cluster.start_controller()
    assert (eventually(lambda: paths(cluster) == chosen), written_routes(cluster)) == (True, entries)

    link = chosen[0]["switches"][:2]
    cluster.testbed.set_link(*link, up=False)
    spared = [not set(link) <= set(path["switches"]) for path in chosen]
    eventually(lambda: [path["followed"] for path in paths(cluster)] == spared)
    carried = vectors_carried(cluster)
    assert carried.total() == 12 and carried > hops(path for path in paths(cluster) if path["followed"])

    cluster.testbed.set_link(*link, up=True)
    eventually(lambda: paths(cluster) == chosen)
    assert vectors_carried(cluster) == hops(chosen)
    cluster.cancel("a")
