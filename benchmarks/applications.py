"""What applications gain from INC, each figure beside a baseline from the same run. Needs root and Mininet.

    sudo .venv/bin/python benchmarks/applications.py --release ../e00ef3c [PART...] [--switch builtin]

`allreduce` needs PyTorch. `unshaped` and `packets` need a checkout of the release, after its `make install`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from reporting import table

from hire.bench.comparison import compare
from hire.bench.links import slowed
from hire.bench.plans import PLANS
from hire.bench.runner import measure
from hire.cluster import cluster_on
from hire.common.units import parse_bandwidth, significant
from hire.demo import training as demo
from hire.scheduler.framework.loading import PolicyChoice
from hire.scheduler.requests.compstore import load_compstore
from hire.testbed.setups import choose
from hire.topologies.speeds import Shaping

HERE = Path(__file__).resolve().parent
SECONDS = 2
REPEATS = 3
SWITCHES = {"bmv2": "BMv2", "builtin": "Built-in"}
ALLREDUCE = replace(PLANS["sharp"], seconds=SECONDS)


def figure(value):
    return f"{significant(value):,g}"


def cluster_for(topology, switch):
    return cluster_on(topology, choose(switch, "mininet", topology), PolicyChoice())


def compared(plan, switch, flavors=None):
    """As `hire bench` does it, with all of the plan's flavors or only the first few."""
    topology = plan.network()
    with cluster_for(topology, switch) as cluster:
        return compare(cluster, topology, plan, dict(list(plan.requests(topology).items())[:flavors]))


@cache
def benched(service, switch):
    return compared(replace(PLANS[service], seconds=SECONDS), switch)


def gloo(switch):
    topology = ALLREDUCE.network()
    hosts = [server.name for server in topology.servers[: ALLREDUCE.clients]]
    with cluster_for(topology, switch) as cluster, tempfile.TemporaryDirectory() as folder:
        program = sys.executable, str(HERE / "applications_gloo.py"), f"{folder}/rendezvous"
        return measure(cluster.testbed, topology, "gloo", hosts, ALLREDUCE.orders, program)


def probe(python, what, switch):
    """The figures of applications_probe.py, and the seconds from its start until its cluster was ready."""
    began = time.perf_counter()
    command = [python, HERE / "applications_probe.py", what, switch]
    # Otherwise one checkout might have bytecode, and the other compile itself at every start.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline() == b"ready\n"
        return {"ready": time.perf_counter() - began} | json.loads(process.stdout.readline())


def allreduce(given):
    def rows():
        for switch in given.switch:
            comparison = benched("sharp", switch)
            for each in (comparison.inc, gloo(switch), *comparison.on_servers):
                share = 1e6 * each.throughput / parse_bandwidth(ALLREDUCE.bandwidth)
                ratio = comparison.inc.throughput / each.throughput
                yield SWITCHES[switch], each.flavor, figure(each.throughput), f"{share:.0%}", f"{ratio:.2f}"

    table(
        f"{ALLREDUCE.clients} workers, {ALLREDUCE.about}, links of {ALLREDUCE.bandwidth}/s",
        ["Switch", "Flavor", "Goodput, Mbit/s", "Of the link's rate", "`sharp` over it"],
        rows(),
    )


def unshaped(given):
    def rows():
        for switch in given.switch:
            ours = compared(replace(ALLREDUCE, bandwidth=None), switch, flavors=2)
            now, then = ours.inc.throughput, probe(given.release, "allreduce", switch)["goodput"]
            ring = ours.server.throughput
            yield SWITCHES[switch], *map(figure, (now, then, now / then, ring, now / ring))

    table(
        "Allreduce with no shaping: goodput in Mbit/s",
        ["Switch", "`sharp`", "The release's `sharp`", "Ratio", "`ring`", "Ratio"],
        rows(),
    )


def training(given):
    job = demo.Training()
    exact = job.exactly()
    topology = slowed(load_compstore().topology(demo.TOPOLOGY), Shaping(), demo.BANDWIDTH)

    def rows():
        for switch in given.switch:
            with cluster_for(topology, switch) as cluster:
                curves = [job.run(cluster, flavor) for flavor in ("sharp", "ring")]
            inc, ring = (curve[-1].seconds for curve in curves)
            worst = f"{demo.deviation(curves[0], exact):.4%}"
            yield SWITCHES[switch], f"{inc:.1f}", f"{ring:.1f}", f"{ring / inc:.2f}", worst

    table(
        f"Training: {job.workers} workers, {job.steps} steps, links of {demo.BANDWIDTH}/s",
        [
            "Switch",
            "`sharp`, s",
            "`ring`, s",
            "Speed-up",
            "`sharp`'s loss is off that of exact sums by at most",
        ],
        rows(),
    )


def _speedup_cells(comparison):
    inc, server = comparison.inc, comparison.server
    utilizations = (f"{each.utilization:.0%}" for each in (inc, server))
    return figure(inc.throughput), figure(server.throughput), f"{comparison.speedup:.2f}", *utilizations


_SPEEDUP_HEADINGS = ["INC", "Servers", "Speed-up", "Busiest link, INC", "Busiest link, servers"]


def cache_reads(given):
    plan = replace(PLANS["netcache"], seconds=SECONDS)
    small = replace(plan, parameters={**plan.parameters, "sram": "250kB"})

    def rows():
        for switch in given.switch:
            yield SWITCHES[switch], "6 MB", *_speedup_cells(benched("netcache", switch))
            yield SWITCHES[switch], "250 kB", *_speedup_cells(compared(small, switch))

    table(
        f"NetCache, reads a second: {plan.clients} clients, {plan.servers} stores, {plan.about}, "
        f"links of {plan.bandwidth}/s",
        ["Switch", "SRAM", *_SPEEDUP_HEADINGS],
        rows(),
    )


def packets(given):
    measures = {
        "packets": "Small packets a second",
        "gets": "Calls of `get` a second",
        "ready": "Seconds until ready",
    }

    def rows():
        for switch in given.switch:
            pythons = sys.executable, given.release
            runs = [[probe(python, "packets", switch) for python in pythons] for _ in range(REPEATS)]
            for key, name in measures.items():
                now, then = (median(run[key] for run in each) for each in zip(*runs, strict=True))
                yield SWITCHES[switch], name, figure(now), figure(then), f"{now / then:.2f}"

    table(
        f"Beside the release, on fat-tree:4 with no shaping: medians of {REPEATS} runs that take turns",
        ["Switch", "Measure", "Now", "The release", "Ratio"],
        rows(),
    )


def services(given):
    def rows():
        for switch in given.switch:
            for service in PLANS:
                comparison = benched(service, switch)
                yield SWITCHES[switch], f"`{service}`", comparison.inc.unit, *_speedup_cells(comparison)

    table(
        "Each service beside its best server flavor",
        ["Switch", "Service", "Unit", *_SPEEDUP_HEADINGS],
        rows(),
    )


PARTS = {
    "allreduce": allreduce,
    "unshaped": unshaped,
    "training": training,
    "cache": cache_reads,
    "packets": packets,
    "services": services,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all")
    parser.add_argument("--switch", action="append", choices=SWITCHES, help="default: both")
    parser.add_argument("--release", type=lambda path: Path(path, ".venv/bin/python"), metavar="CHECKOUT")
    given = parser.parse_args()
    parts, given.switch = given.parts or list(PARTS), given.switch or list(SWITCHES)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}")
    if {"unshaped", "packets"} & set(parts) and not (given.release and given.release.exists()):
        parser.error("unshaped and packets need --release: a checkout that has .venv/bin/python")
    if "allreduce" in parts and not find_spec("torch"):
        parser.error("allreduce needs PyTorch")
    for switch in given.switch:
        choose(switch, "mininet")
    for part in parts:
        began = time.perf_counter()
        PARTS[part](given)
        print(f"{part} took {time.perf_counter() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
