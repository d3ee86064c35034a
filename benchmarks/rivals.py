"""Compares the rivals with their authors' simulator, and prints the full tables behind docs/rivals.md.

    python benchmarks/rivals.py CHECKPOINT.csv [POLICY ...]

benchmarks/inputs.py makes the check point.
"""

import math
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from random import Random
from statistics import mean
from typing import Any
from unittest.mock import patch

from reporting import machine_slowness, table

from hire.scheduler.model.jobs import Job
from hire.sim.config import SimConfig
from hire.sim.models import inc
from hire.sim.run import simulate
from hire.topologies.graph import Switch, Topology

SEEDS = range(5)
CELLS = ((0.25, "homogeneous"), (0.25, "random2"), (1, "homogeneous"), (1, "random2"))
# From mblo/hire-cluster-simulator (927d340), one seed. The satisfied share in each cell; then, at mu = 1
# with homogeneous switches, the mean detour, the latency's p50 and p99 in seconds and the tasks killed.
AUTHORS = {
    "hire": ((99.6, 97.9, 97.0, 94.3), (0.31, 0.21, 15.8, 3.3)),
    "hire-simple": ((None, None, 89.1, 80.3), (0.31, 0.20, 15.7, 4.7)),
    "k8": ((68.6, 68.2, 67.8, 61.8), (0.90, 0.01, 30.0, 0.0)),
    "k8-timeout": ((99.6, 88.4, 79.4, 68.0), (0.87, 0.02, 15.9, 17.4)),
    "yarn": ((73.6, 71.9, 64.5, 56.9), (1.03, 0.28, 16.6, 1.0)),
    "yarn-timeout": ((47.9, 44.6, 36.9, 29.5), (1.22, 0.65, 16.4, 23.2)),
    "sparrow": ((73.6, 62.4, 62.1, 48.6), (0.76, 0.04, 2.8, 3.4)),
    "sparrow-timeout": ((94.6, 69.4, 53.2, 36.7), (0.69, 0.18, 21.2, 16.6)),
    "coco": ((79.3, 72.3, 58.3, 47.8), (1.29, 0.20, 34.1, 14.3)),
}
# Their whole-process CPU seconds. These are the retrofitted schedulers.
AUTHORS_CPU = {
    "k8": 6,
    "k8-timeout": 8,
    "yarn": 10,
    "yarn-timeout": 11,
    "sparrow": 10,
    "sparrow-timeout": 15,
    "coco": 86,
}
CHECK_POINT = {"topology": "fat-tree:8", "preset": "paper", "start": 0, "duration": 600}
# The services in the orders from which the authors' simulator draws them.
REQUESTED = ("netchain", "sharp", "incbricks", "netcache", "distcache", "harmonia", "hovercraft", "r2p2")
SUPPORTED = (
    "daiet",
    "sharp",
    "incbricks",
    "netcache",
    "distcache",
    "netchain",
    "hovercraft",
    "r2p2",
    "harmonia",
)


class JavaRandom:
    """The sequence that the specification of java.util.Random gives for seed 0."""

    MULTIPLIER = 0x5DEECE66D

    def __init__(self) -> None:
        self._state = self.MULTIPLIER

    def _bits(self, count: int) -> int:
        self._state = (self._state * self.MULTIPLIER + 11) % 2**48
        return self._state >> (48 - count)

    def below(self, bound: int) -> int:
        drawn = self._bits(31)
        if bound.bit_count() == 1:
            return bound * drawn >> 31
        return drawn % bound if drawn - drawn % bound + bound <= 2**31 else self.below(bound)

    def fraction(self) -> float:
        return ((self._bits(26) << 27) + self._bits(27)) / 2**53


class AuthorsRequests(inc._JobMaker):
    """Our requests, with every lottery drawn from the authors' numbers and in their order."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._java = JavaRandom()
        self._savings: list[float] = []

    def job(self, rows: list[inc._Row]) -> Job:
        job = super().job(rows)
        groups = job.groups
        groups.sort(key=lambda group: group.service is None)
        for last in range(len(groups) - 1, 0, -1):
            other = self._java.below(last + 1)
            groups[last], groups[other] = groups[other], groups[last]
        return job

    def _gets_inc(self) -> bool:
        """They count in whole thousandths, and from a share of 0, so the first job always does."""
        drift = 1000 * self._jobs_with_inc // max(1, self._jobs) - int(1000 * self._mu)
        gets = drift < 0 if abs(drift) > 1000 * inc.LARGEST_DRIFT else self._java.fraction() < self._mu
        self._jobs += 1
        self._jobs_with_inc += gets
        return gets

    def _next_service(self) -> str:
        self._least_used = self._least_used or list(REQUESTED)
        service = self._least_used.pop(self._java.below(len(self._least_used)))
        self._savings = [self._java.fraction(), self._java.fraction()]
        return service

    def _reduced(self, amount: int) -> int:
        return math.ceil(amount * (1 - inc.LARGEST_SAVING + inc.LARGEST_SAVING * self._savings.pop(0)))

    def _demand(self, service: str, tasks: int) -> tuple[int, ...]:
        """A fixed amount takes no draw. R2P2's stages take one, even if a small group leaves no choice."""
        stages, sram, recirculation = self._demands[service]
        drawn = []
        for options in (recirculation, stages, sram):
            choices = (
                min(len(options), max(1, tasks - 1))
                if service == "r2p2" and options is stages
                else len(options)
            )
            drawn.append(options[self._java.below(choices) if len(options) > 1 else 0])
        return *drawn[1:], drawn[0]


def authors_switches(topology: Topology, setup: str, services: Sequence[str], seed: int) -> Topology:
    java = JavaRandom()

    def narrowed(switch: Switch) -> Switch:
        left = list(SUPPORTED)
        kept = frozenset(left.pop(java.below(len(left))) for _ in range(2))
        return replace(switch, type=switch.type.model_copy(update={"services": kept}))

    return (
        topology
        if setup == "homogeneous"
        else replace(topology, switches=tuple(map(narrowed, topology.switches)))
    )


def run(trace: str, policy: str, mu: float, switches: str, **options: Any) -> dict[str, Any]:
    summary = simulate(
        SimConfig(trace=trace, policy=policy, mu=mu, switches=switches, **options, **CHECK_POINT)
    )
    return summary | {name: ms / 1000 for name, ms in summary["latency_ms"].items()}


@cache
def seeds(trace: str, policy: str, mu: float, switches: str, equal_terms: bool) -> list[dict[str, Any]]:
    return [run(trace, policy, mu, switches, seed=seed, equal_terms=equal_terms) for seed in SEEDS]


def means(trace: str, policy: str, mu: float, switches: str, equal_terms: bool = False) -> dict[str, float]:
    runs = seeds(trace, policy, mu, switches, equal_terms)
    return {name: mean(each[name] for each in runs) for name in runs[0] if isinstance(runs[0][name], float)}


def on_authors_draw(trace: str, policy: str, mu: float, switches: str) -> float:
    """The satisfied share with the requests and switches of the authors' seed 0, and its order of groups."""
    with (
        patch.object(inc, "_JobMaker", AuthorsRequests),
        patch.object(Topology, "with_setup", authors_switches),
        patch.object(Random, "shuffle"),
    ):
        return run(trace, policy, mu, switches)["satisfied_inc_jobs"]


def satisfied(trace: str, policies: list[str]) -> Iterator[list[object]]:
    for policy in policies:
        for cell, theirs in zip(CELLS, AUTHORS[policy][0], strict=True):
            ours = [each["satisfied_inc_jobs"] for each in seeds(trace, policy, *cell, False)]
            replayed = f"{on_authors_draw(trace, policy, *cell):.1f}" if policy in AUTHORS_CPU else ""
            yield [policy, *cell, *(f"{of(ours):.1f}" for of in (mean, min, max)), replayed, theirs or ""]


def other_figures(trace: str, policies: list[str]) -> Iterator[list[object]]:
    for policy in policies:
        ours = means(trace, policy, 1, "homogeneous")
        yield [
            policy,
            "ours",
            *(f"{ours[name]:.2f}" for name in ("mean_detour", "p50", "p99", "killed_tasks")),
        ]
        yield [policy, "authors'", *AUTHORS[policy][1]]


def on_equal_terms(trace: str, policies: list[str]) -> Iterator[list[object]]:
    names = ("satisfied_inc_jobs", "fully_served_inc_jobs", "served_composites", "served_switch_seconds")
    for policy in policies:
        ours = means(trace, policy, 1, "homogeneous", equal_terms=True)
        yield [policy, *(f"{ours[name]:.1f}" for name in names), f"{ours['mean_hops']:.2f}"]


def process_cpu(trace: str, policy: str) -> float:
    flags = [
        f"--{name}={value}" for name, value in (CHECK_POINT | {"trace": trace, "policy": policy}).items()
    ]
    command = [sys.executable, "-Pc", "from hire.cli.main import main; main()", "sim", "--json", *flags]
    before = os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def speed(trace: str, policies: list[str]) -> Iterator[list[object]]:
    """Each time is the best of three, taken in turn with the machine's speed."""
    for policy in filter(AUTHORS_CPU.get, policies):
        timings = [(process_cpu(trace, policy), machine_slowness()) for _ in range(3)]
        ours, slowness = map(min, zip(*timings, strict=True))
        theirs = AUTHORS_CPU[policy] * slowness
        yield [policy, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]


def main(trace: str, policies: list[str]) -> None:
    table(
        "Satisfied INC jobs, %",
        ["Policy", "mu", "Switches", "Ours", "Least", "Most", "Ours on the authors' draw", "Authors'"],
        satisfied(trace, policies),
    )
    table(
        "At mu = 1, homogeneous",
        ["Policy", "Simulator", "Detour", "Latency p50, s", "Latency p99, s", "Killed, %"],
        other_figures(trace, policies),
    )
    table(
        "The same with --equal-terms",
        ["Policy", "Satisfied, %", "Fully served, %", "Composites, %", "Switch-seconds, %", "Hops"],
        on_equal_terms(trace, policies),
    )
    table("Whole-process CPU", ["Policy", "Ours, s", "Authors', scaled, s", "Ratio"], speed(trace, policies))


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= AUTHORS.keys():
        sys.exit(f"{__doc__}\nPolicies: {', '.join(AUTHORS)}")
    main(sys.argv[1], sys.argv[2:] or list(AUTHORS))
