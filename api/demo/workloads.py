"""Traffic for each service. Each checks every answer against plain Python, and counts what servers had to do.

A workload runs unchanged on its service's INC flavor and on the server flavor, so the counts compare.
"""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from hire.common.types import Json
from hire.demo.stage import PATIENT, Stage
from hire.p4src.wire import Op

T = TypeVar("T")
WORKERS = 4
WORDS = "the of and to in is that it was for on are as with his they at be this from".split()  # noqa: SIM905


class Outcome(NamedTuple):
    answers: int
    wrong: int
    load: int
    """In the workload's `unit`. Less is better."""


class Workload(NamedTuple):
    template: str
    parameters: Json
    containers: int
    run: Callable[[Stage, str], Outcome]
    unit: str


def _together(stage: Stage, name: str, work: Callable[[Any, int], T], ranked: bool = False) -> list[T]:
    """Has one client for each worker do `work`, all at once."""
    hosts = [server.name for server in stage.topology.servers]

    def one(rank: int) -> T:
        where = {"rank": rank} if ranked else {"host": hosts[rank % len(hosts)]}
        with stage.cluster.open(name, **where, **PATIENT) as client:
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


def skewed_reads(stage: Stage, name: str) -> Outcome:
    with stage.cluster.open(name, **PATIENT) as cache:
        return Outcome(*_mixed(cache, _skewed(stage.seed, 300), 15), sum(_received(cache, Op.GET)))


def counters(stage: Stage, name: str) -> Outcome:
    model: Counter[str] = Counter()
    wrong = 0
    with stage.cluster.open(name, **PATIENT) as cache:
        for key in (keys := _skewed(stage.seed, 100)):
            model[key] += 3
            wrong += cache.add(key, 3) != model[key]
        return Outcome(len(keys), wrong, sum(_received(cache)))


def locks(stage: Stage, name: str) -> Outcome:
    """Workers race for the same locks. Each must have exactly one winner, whom everyone then sees."""
    names = [f"lock{i}" for i in range(12)]

    def race(client: Any, rank: int) -> list[tuple[bool, bytes]]:
        return [(client.compare_and_set(lock, None, f"worker{rank}"), client.get(lock)) for lock in names]

    wrong = 0
    for outcomes in zip(*_together(stage, name, race), strict=True):
        winners = [b"worker%d" % rank for rank, (won, _) in enumerate(outcomes) if won]
        wrong += sum([holder] != winners for _, holder in outcomes)
    with stage.cluster.open(name, **PATIENT) as client:
        return Outcome(len(names) * WORKERS, wrong, sum(_received(client)))


def replicated_reads(stage: Stage, name: str) -> Outcome:
    with stage.cluster.open(name, **PATIENT) as store:
        return Outcome(*_mixed(store, _skewed(stage.seed, 150), 10), max(_received(store, Op.GET)))


def replicated_writes(stage: Stage, name: str) -> Outcome:
    with stage.cluster.open(name, **PATIENT) as store:
        reads, wrong = _mixed(store, _skewed(stage.seed, 100), 2)
        sent = store.server_traffic(Op.APPEND)[0].sent
        return Outcome(reads, wrong, sent + _received(store, Op.ACK, Op.COMMIT)[0])


def calls(stage: Stage, name: str) -> Outcome:
    def echo(client: Any, rank: int) -> int:
        payloads = [b"%d:%d" % (rank, i) for i in range(20)]
        return sum(client.call(payload, work_ms=2).payload != payload for payload in payloads)

    wrong = sum(_together(stage, name, echo))
    with stage.cluster.open(name, **PATIENT) as client:
        return Outcome(20 * WORKERS, wrong, max(_received(client, Op.CALL, Op.WORK)))


def _aggregated(stage: Stage, name: str, work: Callable[[Any, int], T], expected: T, *ops: int) -> Outcome:
    wrong = sum(answer != expected for answer in _together(stage, name, work, ranked=True))
    with stage.cluster.open(name, rank=0, **PATIENT) as client:
        return Outcome(WORKERS, wrong, sum(_received(client, *ops)))


def gradients(stage: Stage, name: str) -> Outcome:
    draw = random.Random(stage.seed)
    vectors = [[draw.randint(-(10**6), 10**6) for _ in range(64)] for _ in range(WORKERS)]
    sums = [sum(column) for column in zip(*vectors, strict=True)]
    return _aggregated(stage, name, lambda client, rank: client.allreduce(vectors[rank]), sums, Op.CONTRIBUTE)


def word_count(stage: Stage, name: str) -> Outcome:
    draw = random.Random(stage.seed)
    texts = [Counter(draw.choices(WORDS, k=200)) for _ in range(WORKERS)]
    total = dict(sum(texts, Counter[str]()))
    return _aggregated(
        stage, name, lambda client, rank: client.reduce(texts[rank]), total, Op.PAIR, Op.SUBMIT
    )


WORKLOADS = {
    "netcache": Workload("cache", {}, 2, skewed_reads, "reads reached a server"),
    "distcache": Workload("cache", {}, 2, skewed_reads, "reads reached a server"),
    "incbricks": Workload("cache", {}, 2, counters, "packets reached a server"),
    "netchain": Workload("coordinator", {"ft": 2}, 3, locks, "packets reached a server"),
    "harmonia": Workload("replicator", {}, 3, replicated_reads, "reads reached the busiest replica"),
    "hovercraft": Workload("replicator", {}, 5, replicated_writes, "replication packets at the leader"),
    "r2p2": Workload(
        "load-balancer", {"recirculation": "10%"}, 4, calls, "requests passed the busiest server"
    ),
    "sharp": Workload("aggregator", {"switches": 3}, 1, gradients, "contributions reached a server"),
    "daiet": Workload("aggregator", {}, 1, word_count, "pairs reached a server"),
}


def composite_for(service: str, *flavors: str, **parameters: object) -> Json:
    """With the given flavors, or else both. `parameters` are the service's."""
    workload = WORKLOADS[service]
    offered = {service: workload.parameters | parameters, "server": {"containers": workload.containers}}
    implementations = {flavor: offered[flavor] for flavor in flavors or offered}
    return {"template": workload.template, "implementations": implementations, "workers": WORKERS}


def exercise(stage: Stage, name: str, service: str, runs_as: str) -> Outcome:
    """Runs the service's workload on a composite, and checks its answers."""
    outcome = WORKLOADS[service].run(stage, name)
    right = f"{outcome.answers - outcome.wrong} of {outcome.answers} answers right"
    detail = f"{right}; {outcome.load} {WORKLOADS[service].unit}"
    stage.check(f"{name} as {runs_as}", runs_as, not outcome.wrong, detail)
    return outcome


def compare(stage: Stage, service: str, on_switches: Outcome, on_servers: Outcome) -> None:
    detail = f"{on_switches.load} {WORKLOADS[service].unit}, against {on_servers.load} on servers alone"
    stage.check(f"{service} spares the servers", service, on_switches.load < on_servers.load, detail)
