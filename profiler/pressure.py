"""The pressure that a program exerts, in units of stress-ng's.

Virtual machines have no counters for the cache or the memory bus. So a small probe runs on one core while the
program runs on the others, and the probe's delay is compared with its delay beside one stress-ng worker.
"""

import math
import mmap
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hire.common.errors import MissingRequirement
from hire.common.limits import Limited
from hire.common.types import Floats
from hire.profiler import network, stressors
from hire.profiler.running import BackgroundRun, Command, Progress, RunEnvironment
from hire.scheduler.profiles.profile import SHARED

SLICE_S = 0.02
PAIRS = 30
LEAST_DELAY = 0.15
"""If stress-ng delays a probe less than this, the rest is noise and is not scaled up."""
IDLE_DISK = 2e5
"""Below these bytes a second, a delay of the disk probe is noise."""
LINE = 8
"""The 64-bit numbers in a cache line."""

Probe = Callable[[], object]


@contextmanager
def _probes(scratch: Path) -> Iterator[dict[str, Probe]]:
    cache = stressors.cache_bytes()
    resident = np.ones(cache // 4 // 8)
    lines = LINE * np.random.default_rng(0).permutation(len(resident) // LINE)
    stream = np.ones(4 * cache // 8)
    probes: dict[str, Probe] = {
        "cache": lambda: resident.take(lines),
        "memory-bandwidth": lambda: stream.fill(2),
    }
    with ExitStack() as opened:
        with suppress(OSError):  # a file system with no direct I/O has no disk to fight over
            file = os.open(scratch / "probe", os.O_CREAT | os.O_WRONLY | os.O_DIRECT, 0o600)
            opened.callback(os.close, file)
            aligned = opened.enter_context(mmap.mmap(-1, 2**20))
            os.pwrite(file, aligned, 0)
            probes["disk"] = lambda: os.pwrite(file, aligned, 0)
        yield probes


def _seconds_each(probe: Probe) -> float:
    """The mean time of one call of the probe."""
    probe()  # meanwhile the neighbour stops or starts
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SLICE_S or not count:
        probe()
        count += 1
    return elapsed / count


def _delay(probe: Probe, neighbour: BackgroundRun) -> float:
    """time beside the neighbour / time alone - 1. The two alternate quickly, so that drift cancels."""
    ratios = []
    for _ in range(PAIRS):
        neighbour.pace(0)
        alone = _seconds_each(probe)
        neighbour.pace(1)
        ratios.append(_seconds_each(probe) / alone)
    return statistics.median(ratios) - 1


def _width(uses: Mapping[Limited, float]) -> int:
    """The cores that one copy of a program occupies."""
    return max(math.ceil(uses["cpu"] - 0.2), 1)


def _effects(
    program: Command, around: RunEnvironment, probes: Mapping[str, Probe], uses: Mapping[Limited, float]
) -> dict[str, float]:
    """A program's effects, for each core that it occupies: CPU share, bytes a second and probe delays."""
    first, *others = everywhere = stressors.cores()
    with stressors.neighbour(program, around._replace(cores=others or everywhere)) as running:
        time.sleep(stressors.SETTLE_S)
        os.sched_setaffinity(0, [first])
        try:
            delays = {name: _delay(probe, running) for name, probe in probes.items()}
        finally:
            os.sched_setaffinity(0, everywhere)
    probed_width = min(_width(uses), len(others or everywhere))
    return {name: delay / probed_width for name, delay in delays.items()} | {
        "cpu": uses["cpu"] / _width(uses),
        "network": uses["network"] / _width(uses),
    }


def _worker_effects(resource: str, scratch: Path, probes: Mapping[str, Probe]) -> dict[str, float]:
    program, around = stressors.stressor(resource, 1, scratch)
    with stressors.neighbour(program, around._replace(cores=stressors.cores()[-1:])) as running:
        time.sleep(3 * stressors.SETTLE_S)
        uses = running.stop().uses
    return _effects(program, around, {name: probes[name] for name in probes.keys() & {resource}}, uses)


@dataclass(frozen=True)
class Calibration:
    """What one stress-ng worker of each kind does to this machine: the unit in which pressure is given."""

    scratch: Path
    probes: Mapping[str, Probe]
    workers: Mapping[str, Mapping[str, float]]
    missing: Mapping[str, MissingRequirement]

    def of_stressor(self, resource: str) -> Floats:
        """[SHARED]: the pressure of one stressor at level 1.

        No stressor is pure: each takes CPU time, and one on the memory bus sweeps the cache too.
        """
        shares = {"cpu": min(self.workers[resource]["cpu"], 1), "cache": resource == "memory-bandwidth"}
        return np.array([1 if name == resource else shares.get(name, 0) for name in SHARED], np.float64)

    def of_program(
        self, program: Command, around: RunEnvironment, uses: Mapping[Limited, float]
    ) -> tuple[int, Floats]:
        """The cores that one copy occupies, and the pressure of copies on all the cores.

        `uses` is from whole runs. Only one copy runs, since two might want the same port or file.
        """
        probes = {
            name: probe for name, probe in self.probes.items() if name != "disk" or uses["disk"] > IDLE_DISK
        }
        effects = _effects(program, around, probes, uses)
        whole = {name: max(worker[name], LEAST_DELAY) for name, worker in self.workers.items()} | {"cpu": 1}
        shares = [effects.get(name, 0) / whole.get(name, math.inf) for name in SHARED]
        return _width(uses), np.clip(shares, 0, 1)


@contextmanager
def calibrate(progress: Progress = lambda _: None) -> Iterator[Calibration]:
    with stressors.scratch_folder() as scratch, _probes(scratch) as probes:
        missing = {}
        if "disk" not in probes:
            missing["disk"] = MissingRequirement(
                f"{scratch.parent} has no direct I/O", "work in a folder on a disk"
            )
        if lack := network.missing_for_namespace():
            missing["network"] = lack
        workers = {}
        for resource in (name for name in SHARED if name not in missing):
            progress(f"Calibrating the pressure on {resource}")
            workers[resource] = _worker_effects(resource, scratch, probes)
        yield Calibration(scratch, probes, workers, missing)
