"""How long a client waits when its composite is moved. docs/moves.md has the figures.

    sudo .venv/bin/python benchmarks/moves.py [--trips N] [--switch builtin] [CASE...]

The baseline is `hire drain`, which moves the same instance with nothing got ready beforehand.
"""

import argparse
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np

import hire
from hire.common.processes import wait_until

SHUTTLE = Path(__file__).parents[1] / "examples/own-policy/shuttle.py"
URGENT = hire.request("urgent", {"x": hire.composite("aggregator", {"sharp": {}})}, priority="high")
WORKERS = 4
CASES = {
    "netcache": ("cache", "netcache", 100),
    "netcache-9k": ("cache", "netcache", 9_000),
    "distcache": ("cache", "distcache", 100),
    "incbricks": ("cache", "incbricks", 100),
    "netchain": ("coordinator", "netchain", 100),
    "harmonia": ("replicator", "harmonia", 100),
    "hovercraft": ("replicator", "hovercraft", 100),
    "r2p2": ("load-balancer", "r2p2", 0),
    "sharp": ("aggregator", "sharp", 0),
    "daiet": ("aggregator", "daiet", 0),
}
"""The template, the service and the keys that it holds."""


def call(client, service, step, stopping):
    """One checked operation. Returns whether to stop, on which an aggregator's workers must agree."""
    if service == "sharp":
        sums = client.allreduce(np.array([*[step] * 4096, stopping]))
        assert (sums[:-1] == step * WORKERS).all()
        return sums[-1]
    if service == "daiet":
        sums = client.reduce({"step": step, "stop": int(stopping)})
        assert sums["step"] == step * WORKERS
        return sums["stop"]
    if service == "r2p2":
        assert client.call(str(step)).payload == b"%d" % step
    else:
        assert client.add("steps") == step + 1
    return stopping


def work(client, service, stop, pauses_ms):
    """Notes how long each call took in which the client met a new instance."""
    for step in count():
        instance, began = client.binding.instance, time.monotonic()
        done = call(client, service, step, stop.is_set())
        if client.binding.instance != instance:
            pauses_ms.append(1000 * (time.monotonic() - began))
        if done:
            return
        time.sleep(0.01)


def measure(cluster, template, service, keys, trips):
    """The pauses in milliseconds: down, up, and by a drain."""
    ranks = [{"rank": rank} for rank in range(WORKERS)] if template == "aggregator" else [{}]
    offered = {service: {}, "server": {"algorithm": "ring"} if service == "sharp" else {}}
    cluster.submit(hire.request("a", {"x": hire.composite(template, offered, workers=WORKERS)}), wait=60)
    stop, seen, pauses = threading.Event(), [[] for _ in ranks], ([], [], [])

    def note(kind):
        moves = sum(map(len, pauses)) + 1
        assert wait_until(lambda: all(len(each) == moves for each in seen), 60)
        cluster.status(wait=60)
        pauses[kind].append(max(each[-1] for each in seen))

    with ExitStack() as stack:
        clients = [stack.enter_context(cluster.open("a/x", timeout=60, **rank)) for rank in ranks]
        if keys:
            clients[0].put_many({f"key{i}": "v" * 100 for i in range(keys)})
        pool = stack.enter_context(ThreadPoolExecutor(len(ranks)))
        stack.callback(stop.set)
        running = [pool.submit(work, c, service, stop, own) for c, own in zip(clients, seen, strict=True)]
        for _ in range(trips):
            cluster.submit(URGENT)
            note(0)
            cluster.cancel("urgent")
            note(1)
            cluster.drain(switch := cluster.request("a")["composites"]["x"]["switches"][0])
            note(2)
            cluster.drain(switch, False)
    for each in running:
        each.result()
    cluster.cancel("a")
    return pauses


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Of {', '.join(CASES)}. Default: all.")
parser.add_argument("--trips", type=int, default=5)
parser.add_argument("--switch", default="bmv2")
arguments = parser.parse_args()
with hire.live_cluster("leaf-spine:3,2,2", switch=arguments.switch, policy=SHUTTLE) as cluster:
    print("| Service | Keys | Down, median | Up, median | Worst | Drain, median |\n|---|---|---|---|---|---|")
    every = []
    for template, service, keys in (CASES[name] for name in arguments.cases or CASES):
        down, up, drain = measure(cluster, template, service, keys, arguments.trips)
        figures = " | ".join(f"{ms:.0f}" for ms in (median(down), median(up), max(down + up), median(drain)))
        print(f"| `{service}` | {f'{keys:,}' if keys else ''} | {figures} |", flush=True)
        every += down + up
print(f"\n{len(every)} moves: median {median(every):.0f} ms, worst {max(every):.0f} ms")
print(f"Load average: {os.getloadavg()[0]:.1f}")
