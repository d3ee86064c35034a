"""When each server is slow or has failed. The seed alone decides, so every policy meets the same faults."""

import heapq
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from hire.sim.config import SimConfig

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


Fault = Slowness | Outage


def draw_faults(config: SimConfig, servers: int, start: int) -> Iterator[Fault] | None:
    """In order of time, without end. None if the run has no faults."""
    spell_ms = 1000 * config.fault_time

    def slow_spells(server: int) -> Iterator[Fault]:
        random = Random(f"slow {config.seed} {server}")
        gap_ms = spell_ms * (1 - config.slow) / config.slow
        for time, slow in _spells(random, start, gap_ms, spell_ms, random.random() < config.slow):
            yield Slowness(time, server, config.slow_by if slow else 1)

    def outages(server: int) -> Iterator[Fault]:
        random = Random(f"failures {config.seed} {server}")
        for time, failed in _spells(random, start, DAY_MS / config.failures, spell_ms, at_once=False):
            yield Outage(time, server, failed)

    kinds = [kind for kind, rate in ((slow_spells, config.slow), (outages, config.failures)) if rate]
    streams = [kind(server) for kind in kinds for server in range(servers)]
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
