"""Traffic for each service. Each checks every answer against plain Python, and counts what servers had to do.

A workload runs unchanged on its service's INC flavor and on the server flavor, so the counts compare.
"""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from hire.common.types import Json
from hire.demo.context import PATIENT, DemoContext
from hire.p4src.wire import Op

T = TypeVar("T")
WORKERS = 4
WORDS = "the of and to in is that it was for on are as with his they at be this from".split()  # noqa: SIM905


class WorkloadResult(NamedTuple):
    """How many answers a workload got, how many were wrong, and the load that it put on servers."""

    answers: int
    wrong: int
    load: int
    """In the workload's `unit`. Less is better."""


class ServiceWorkload(NamedTuple):
    """How one service is requested and exercised."""

    template: str
    parameters: Json
    containers: int
    run: Callable[[DemoContext, str], WorkloadResult]
    unit: str


def _together(demo: DemoContext, name: str, work: Callable[[Any, int], T], ranked: bool = False) -> list[T]:
    """Has one client for each worker do `work`, all at once."""
    hosts = [server.name for server in demo.topology.servers]

    def one(rank: int) -> T:
        where = {"rank": rank} if ranked else {"host": hosts[rank % len(hosts)]}
        with demo.cluster.open(name, **where, **PATIENT) as client:
            return work(client, rank)

    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(one, range(WORKERS)))


def _mixed(client: Any, keys: Sequence[str], write_every: int) -> tuple[int, int]:
    """Reads and wrong reads. Values hold the instance's id, so another tenant's would show."""
    model: dict[str, bytes] = {}
    reads = wrong = 0
    for step, key in enumerate(keys):
        if step % write_every == 0:
            model[key] = b"%x:%d" % (client.binding.instance, step)
            client.put(key, model[key])
        else:
            reads += 1
            wrong += client.get(key) != model.get(key)
    return reads, wrong


def _skewed(seed: int, count: int) -> list[str]:
    return random.Random(seed).choices(
        [f"item{i}" for i in range(40)], [1 / (i + 1) for i in range(40)], k=count
    )


def _received(client: Any, *ops: int) -> list[int]:
    """At each server task, of those operations or else of all."""
    counts = [[traffic.received for traffic in client.server_traffic(op)] for op in ops or (0,)]
    return [sum(task) for task in zip(*counts, strict=True)]


def skewed_reads(demo: DemoContext, name: str) -> WorkloadResult:
    with demo.cluster.open(name, **PATIENT) as cache:
        return WorkloadResult(*_mixed(cache, _skewed(demo.seed, 300), 15), sum(_received(cache, Op.GET)))


def counters(demo: DemoContext, name: str) -> WorkloadResult:
    model: Counter[str] = Counter()
    wrong = 0
    with demo.cluster.open(name, **PATIENT) as cache:
        for key in (keys := _skewed(demo.seed, 100)):
            model[key] += 3
            wrong += cache.add(key, 3) != model[key]
        return WorkloadResult(len(keys), wrong, sum(_received(cache)))


def locks(demo: DemoContext, name: str) -> WorkloadResult:
    """Workers race for the same locks. Each must have exactly one winner, whom everyone then sees."""
    names = [f"lock{i}" for i in range(12)]

    def race(client: Any, rank: int) -> list[tuple[bool, bytes]]:
        return [(client.compare_and_set(lock, None, f"worker{rank}"), client.get(lock)) for lock in names]

    wrong = 0
    for outcomes in zip(*_together(demo, name, race), strict=True):
        winners = [b"worker%d" % rank for rank, (won, _) in enumerate(outcomes) if won]
        wrong += sum([holder] != winners for _, holder in outcomes)
    with demo.cluster.open(name, **PATIENT) as client:
        return WorkloadResult(len(names) * WORKERS, wrong, sum(_received(client)))


def replicated_reads(demo: DemoContext, name: str) -> WorkloadResult:
    with demo.cluster.open(name, **PATIENT) as store:
        return WorkloadResult(*_mixed(store, _skewed(demo.seed, 150), 10), max(_received(store, Op.GET)))


def replicated_writes(demo: DemoContext, name: str) -> WorkloadResult:
    with demo.cluster.open(name, **PATIENT) as store:
        reads, wrong = _mixed(store, _skewed(demo.seed, 100), 2)
        sent = store.server_traffic(Op.APPEND)[0].sent
        return WorkloadResult(reads, wrong, sent + _received(store, Op.ACK, Op.COMMIT)[0])


def calls(demo: DemoContext, name: str) -> WorkloadResult:
    def echo(client: Any, rank: int) -> int:
        payloads = [b"%d:%d" % (rank, i) for i in range(20)]
        return sum(client.call(payload, work_ms=2).payload != payload for payload in payloads)

    wrong = sum(_together(demo, name, echo))
    with demo.cluster.open(name, **PATIENT) as client:
        return WorkloadResult(20 * WORKERS, wrong, max(_received(client, Op.CALL, Op.WORK)))


def _aggregated(
    demo: DemoContext, name: str, work: Callable[[Any, int], T], expected: T, *ops: int
) -> WorkloadResult:
    wrong = sum(answer != expected for answer in _together(demo, name, work, ranked=True))
    with demo.cluster.open(name, rank=0, **PATIENT) as client:
        return WorkloadResult(WORKERS, wrong, sum(_received(client, *ops)))


def gradients(demo: DemoContext, name: str) -> WorkloadResult:
    draw = random.Random(demo.seed)
    vectors = [[draw.randint(-(10**6), 10**6) for _ in range(64)] for _ in range(WORKERS)]
    sums = [sum(column) for column in zip(*vectors, strict=True)]
    return _aggregated(demo, name, lambda client, rank: client.allreduce(vectors[rank]), sums, Op.CONTRIBUTE)


def word_count(demo: DemoContext, name: str) -> WorkloadResult:
    draw = random.Random(demo.seed)
    texts = [Counter(draw.choices(WORDS, k=200)) for _ in range(WORKERS)]
    total = dict(sum(texts, Counter[str]()))
    return _aggregated(demo, name, lambda client, rank: client.reduce(texts[rank]), total, Op.PAIR, Op.SUBMIT)


WORKLOADS = {
    "netcache": ServiceWorkload("cache", {}, 2, skewed_reads, "reads reached a server"),
    "distcache": ServiceWorkload("cache", {}, 2, skewed_reads, "reads reached a server"),
    "incbricks": ServiceWorkload("cache", {}, 2, counters, "packets reached a server"),
    "netchain": ServiceWorkload("coordinator", {"ft": 2}, 3, locks, "packets reached a server"),
    "harmonia": ServiceWorkload("replicator", {}, 3, replicated_reads, "reads reached the busiest replica"),
    "hovercraft": ServiceWorkload(
        "replicator", {}, 5, replicated_writes, "replication packets at the leader"
    ),
    "r2p2": ServiceWorkload(
        "load-balancer", {"recirculation": "10%"}, 4, calls, "requests passed the busiest server"
    ),
    "sharp": ServiceWorkload("aggregator", {"switches": 3}, 1, gradients, "contributions reached a server"),
    "daiet": ServiceWorkload("aggregator", {}, 1, word_count, "pairs reached a server"),
}


def composite_for(service: str, *flavors: str, **parameters: object) -> Json:
    """With the given flavors, or else both. `parameters` are the service's."""
    workload = WORKLOADS[service]
    offered = {service: workload.parameters | parameters, "server": {"containers": workload.containers}}
    implementations = {flavor: offered[flavor] for flavor in flavors or offered}
    return {"template": workload.template, "implementations": implementations, "workers": WORKERS}


def exercise(demo: DemoContext, name: str, service: str, runs_as: str) -> WorkloadResult:
    """Runs the service's workload on a composite, and checks its answers."""
    outcome = WORKLOADS[service].run(demo, name)
    right = f"{outcome.answers - outcome.wrong} of {outcome.answers} answers right"
    detail = f"{right}; {outcome.load} {WORKLOADS[service].unit}"
    demo.check(f"{name} as {runs_as}", runs_as, not outcome.wrong, detail)
    return outcome


def compare(demo: DemoContext, service: str, on_switches: WorkloadResult, on_servers: WorkloadResult) -> None:
    detail = f"{on_switches.load} {WORKLOADS[service].unit}, against {on_servers.load} on servers alone"
    demo.check(f"{service} spares the servers", service, on_switches.load < on_servers.load, detail)
