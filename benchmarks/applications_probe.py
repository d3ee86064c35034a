"""Measurements that applications.py also takes of an earlier release, so they use nothing that it lacks.

`python applications_probe.py packets|allreduce SWITCH` prints a line once its cluster is ready, then JSON.
"""

import json
import multiprocessing
import sys
import time

import hire
from hire.p4src.wire import Op, Packet

WINDOW = 32
SECONDS = 2
WORKERS = 8
NUMBERS = 1500
CALLS = 5


def open_chain(cluster):
    """A chain of one switch, and a host in its rack."""
    chain = hire.composite("coordinator", {"netchain": {"ft": 0, "locality": "tor"}})
    (switch,) = cluster.submit(hire.request("rate", {"x": chain}))["composites"]["x"]["switches"]
    host = next(iter(cluster.call("GET", "/v1/network")["switches"][switch]["ports"]))
    return cluster.open("rate/x", host), host


def packets_a_second(cluster):
    """Reads of a chain on the client's own rack switch, with a window of them always open."""
    client, host = open_chain(cluster)
    with client:
        binding = client.binding
    transport = cluster.testbed.transport(host)
    get = Packet(Op.GET, binding.instance, binding.token).pack()
    for _ in range(WINDOW):
        transport.send(binding.switches[0], get)
    answered, ends = 0, time.perf_counter() + SECONDS
    while time.perf_counter() < ends and transport.receive(1):
        transport.send(binding.switches[0], get)
        answered += 1
    transport.close()
    cluster.cancel("rate")
    return answered / SECONDS


def gets_a_second(cluster):
    """The same reads through the client's `get`, one at a time."""
    with open_chain(cluster)[0] as client:
        client.put("key", "value")
        answered, ends = 0, time.perf_counter() + SECONDS
        while time.perf_counter() < ends:
            answered += client.get("key") == b"value"
    cluster.cancel("rate")
    return answered / SECONDS


def allreduce_seconds(state, rank):
    with hire.connect(state).open("sums/x", rank=rank, timeout=60) as client:
        client.allreduce([0])
        began = time.perf_counter()
        for call in range(CALLS):
            assert client.allreduce([call] * NUMBERS) == [call * WORKERS] * NUMBERS
        return time.perf_counter() - began


def allreduce_megabits_a_second(cluster):
    """Of 32-bit integers, which are all that the first release sums."""
    sums = hire.composite("aggregator", {"sharp": {"locality": "tor"}}, workers=WORKERS)
    cluster.submit(hire.request("sums", {"x": sums}))
    with cluster.open("sums/x", rank=0) as client:
        assert len({seat.host for seat in client.binding.seats}) == WORKERS
    with multiprocessing.get_context("spawn").Pool(WORKERS) as pool:
        seconds = pool.starmap(allreduce_seconds, [(cluster.state.folder, i) for i in range(WORKERS)], 1)
    return CALLS * NUMBERS * 32 / 1e6 / max(seconds)


def main():
    what, switch = sys.argv[1:]
    topology = {"packets": "fat-tree:4", "allreduce": f"leaf-spine:1,1,{WORKERS}"}[what]
    with hire.live_cluster(topology, switch=switch, net="mininet") as cluster:
        print("ready", flush=True)
        if what == "packets":
            print(json.dumps({"packets": packets_a_second(cluster), "gets": gets_a_second(cluster)}))
        else:
            print(json.dumps({"goodput": allreduce_megabits_a_second(cluster)}))


if __name__ == "__main__":
    main()
