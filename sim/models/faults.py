"""When servers are slow, and when they, switches and links fail. Every policy meets the same faults."""

import heapq
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

import numpy as np

from hire.sim.config import SimConfig
from hire.topologies.graph import Topology

DAY_MS = 86_400_000
_NEVER_MS = 10**15


class Slowness(NamedTuple):
    time: int
    server: int
    factor: float
    """1 when the spell is over."""


class Outage(NamedTuple):
    time: int
    server: int
    failed: bool
    """False when it is repaired."""


class SwitchOutage(NamedTuple):
    time: int
    switch: int
    failed: bool


class LinkOutage(NamedTuple):
    time: int
    link: int
    failed: bool


Fault = Slowness | Outage | SwitchOutage | LinkOutage


class Damage:
    """What has failed. A switch takes its links with it, and a server's last link takes the server."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self.servers: set[int] = set()
        self.switches: set[int] = set()
        self.links: set[int] = set()
        self.broken_links: set[int] = set()
        self._cut_off: set[int] = set()

    @property
    def servers_down(self) -> set[int]:
        return self.servers | self._cut_off

    def note(self, fault: Outage | SwitchOutage | LinkOutage) -> None:
        _, part, failed = fault
        parts = {Outage: self.servers, SwitchOutage: self.switches, LinkOutage: self.links}[type(fault)]
        (parts.add if failed else parts.discard)(part)
        if isinstance(fault, Outage):
            return
        trunks, (servers, racks) = np.array(self._topology.links).reshape(-1, 2), self._topology.host_links.T
        switches = list(self.switches)
        broken = np.append(np.isin(trunks, switches).any(axis=1), np.isin(racks, switches))
        broken[list(self.links)] = True
        self.broken_links = set(broken.nonzero()[0].tolist())
        self._cut_off = set((np.bincount(servers, ~broken[len(trunks) :]) == 0).nonzero()[0].tolist())


def draw_faults(
    config: SimConfig, servers: int, start: int, switches: int = 0, links: int = 0
) -> Iterator[Fault] | None:
    """In order of time, without end. None if the run has no faults."""
    spell_ms = 1000 * config.fault_time

    def slow_spells(server: int) -> Iterator[Fault]:
        random = Random(f"slow {config.seed} {server}")
        gap_ms = spell_ms * (1 - config.slow) / config.slow
        for time, slow in _spells(random, start, gap_ms, spell_ms, random.random() < config.slow):
            yield Slowness(time, server, config.slow_by if slow else 1)

    def outages(
        kind: Callable[[int, int, bool], Fault], name: str, rate: float, part: int
    ) -> Iterator[Fault]:
        random = Random(f"{name} {config.seed} {part}")
        for time, failed in _spells(random, start, DAY_MS / rate, spell_ms, at_once=False):
            yield kind(time, part, failed)

    streams = [slow_spells(server) for server in range(servers) if config.slow]
    for kind, name, rate, parts in (
        (Outage, "failures", config.failures, servers),
        (SwitchOutage, "switch failures", config.switch_failures, switches),
        (LinkOutage, "link failures", config.link_failures, links),
    ):
        streams += [outages(kind, name, rate, part) for part in range(parts) if rate]
    return heapq.merge(*streams, key=lambda fault: fault.time) if streams else None


def _spells(
    random: Random, start: int, gap_ms: float, spell_ms: float, at_once: bool
) -> Iterator[tuple[int, bool]]:
    """Each beginning (True) and end (False). Spells and gaps are exponential, with those means."""
    time = start + (0 if at_once else gap_ms * random.expovariate(1))
    while time < _NEVER_MS:
        yield round(time), True
        time += spell_ms * random.expovariate(1)
        yield round(time), False
        time += gap_ms * random.expovariate(1)
