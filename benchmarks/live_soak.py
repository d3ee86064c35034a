"""Submits and cancels 5,000 requests, and shows the controller's memory and round time for each thousand."""

import random
from pathlib import Path
from statistics import median

import hire

KINDS = [("coordinator", "netchain")] * 12 + [("aggregator", "sharp")] * 12 + [("cache", "netcache")]
STANDING = 8

draw = random.Random(0)
with hire.live_cluster(switch="builtin", net="local") as cluster:
    status = Path(f"/proc/{cluster.state.read_endpoint()['pid']}/status")
    print("| Requests | Controller, MB | Round until live, ms | Journal, kB |\n|---|---|---|---|")
    for number in range(1, 5001):
        template, service = draw.choice(KINDS)
        composite = hire.composite(template, {service: {"sram": f"{draw.randint(1, 2000)}kB"}})
        assert cluster.submit({"name": f"r{number}", "composites": {"x": composite}})["live"]
        if number > STANDING:
            cluster.cancel(f"r{number - STANDING}")
        if number % 1000 == 0:
            memory = int(status.read_text().partition("VmRSS:")[2].split()[0]) / 1000
            took = median(
                each["ms"] for each in cluster.rounds() if each["kind"] == "round" and each["requests"]
            )
            journal = cluster.state.journal.stat().st_size / 1000
            print(f"| {number:,} | {memory:.1f} | {took:.1f} | {journal:.0f} |", flush=True)
