"""How busy links and composites are: their counters, sampled so that a status can give recent rates."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hire.common.types import Ints, Json
from hire.common.units import significant
from hire.controlplane.lifecycle.agent_client import AgentClient, AgentError
from hire.hosts.directory import Directory
from hire.hosts.latencies import BUCKETS, TOTAL, bucket_start, read_latencies
from hire.topologies.graph import Topology

SAMPLE_S = 1.0
SAMPLES = 5
"""Rates are over the time since the oldest: 4 to 5 s."""
AGENT_TIMEOUT_S = 2.0


class Sample(NamedTuple):
    """All counters at one time."""

    at: float
    link_bytes: dict[tuple[str, str], int]
    """By sender and receiver. It is empty if the agent is late, or counts none."""
    latencies: dict[str, Ints]
    """By `request/composite`, the sum of its clients' files."""


def quantile(buckets: Ints, share: float) -> float:
    """In seconds: the middle of the bucket that holds it, and so within 4.5 %."""
    running = buckets.cumsum()
    return bucket_start(int(running.searchsorted(share * running[-1])) + 0.5)


def describe_clients(counters: Ints, earlier: Ints | None, seconds: float) -> Json:
    """Quantiles are of the operations since `earlier` or, if there were none, of all."""
    # Counters fall only when another request has taken the name.
    recent = (counters if earlier is None or (counters < earlier).any() else counters - earlier)[:BUCKETS]
    buckets = recent if recent.any() else counters[:BUCKETS]
    return {
        "operations": int(counters[:BUCKETS].sum()),
        "seconds": int(counters[TOTAL]) / 1e6,
        "per_second": significant(recent.sum() / seconds, 4),
        "p50_ms": significant(1000 * quantile(buckets, 0.5)),
        "p99_ms": significant(1000 * quantile(buckets, 0.99)),
    }


class LoadMonitor:
    """Reads links' counters from the host agent, and clients' from beside the bindings."""

    def __init__(self, topology: Topology, directory: Directory, agent: AgentClient | None) -> None:
        self._topology = topology
        self._directory = directory
        self._agent = agent
        self.samples: deque[Sample] = deque(maxlen=SAMPLES)

    async def run(self) -> None:
        while True:
            self.samples.append(await self._sample())
            await asyncio.sleep(SAMPLE_S)

    async def report(self) -> tuple[list[Json], dict[str, Json]]:
        """Each direction of each link, and the clients of each composite that has had any."""
        earlier = list(self.samples) or [await self._sample()]
        return self._describe(earlier, await self._sample())

    def latest(self) -> tuple[list[Json], dict[str, Json]]:
        """`report`, as of the last sample."""
        earlier = list(self.samples)[:-1]
        return self._describe(earlier, self.samples[-1]) if earlier else ([], {})

    def _describe(self, earlier: list[Sample], now: Sample) -> tuple[list[Json], dict[str, Json]]:
        clients = {
            name: describe_clients(counters, earlier[0].latencies.get(name), now.at - earlier[0].at)
            for name, counters in now.latencies.items()
        }
        counted = next((sample for sample in earlier if sample.link_bytes), None)
        return self._describe_links(now, counted) if counted else [], clients

    def link_loads(self) -> dict[int, float]:
        """By channel, for those in use that have a bandwidth: the share of it, to 1 %, over the samples."""
        counted = [sample for sample in self.samples if sample.link_bytes]
        numbers, names = self._topology.link_numbers, self._topology.link_names
        loads = {}
        for way in self._describe_links(counted[-1], counted[0]) if len(counted) > 1 else ():
            link = numbers[frozenset((way["from"], way["to"]))]
            if (load := round(way["utilization"] or 0, 2)) > 0:
                loads[2 * link + names[link].index(way["from"])] = min(load, 1)
        return loads

    def _describe_links(self, now: Sample, then: Sample) -> list[Json]:
        topology, links = self._topology, []
        speeds = zip(topology.link_names, topology.bandwidths.tolist(), topology.delays.tolist(), strict=True)
        for ends, bandwidth, delay in speeds:
            for way in (ends, ends[::-1]):
                if way in now.link_bytes and way in then.link_bytes:
                    rate = 8 * (now.link_bytes[way] - then.link_bytes[way]) / (now.at - then.at)
                    limited = bandwidth < np.inf
                    links.append(
                        {
                            "from": way[0],
                            "to": way[1],
                            "bandwidth": round(bandwidth) if limited else None,
                            "delay_ms": round(1000 * delay, 6),
                            "bytes": now.link_bytes[way],
                            "bits_per_second": round(rate),
                            "utilization": round(rate / bandwidth, 4) if limited else None,
                        }
                    )
        return links

    async def _sample(self) -> Sample:
        latencies = await asyncio.to_thread(self._read_clients)
        link_bytes = {}
        if self._agent:
            with suppress(AgentError, TimeoutError):
                async with asyncio.timeout(AGENT_TIMEOUT_S):
                    link_bytes = {(a, b): count for a, b, count in (await self._agent.ask("links"))["links"]}
        return Sample(time.monotonic(), link_bytes, latencies)

    def _read_clients(self) -> dict[str, Ints]:
        files = {name: read_latencies(self._directory.latencies(name)) for name in self._directory.names()}
        sums = {name: np.asarray(np.sum(each, axis=0), np.int64) for name, each in files.items() if each}
        return {name: counters for name, counters in sums.items() if counters[:BUCKETS].any()}
