"""stress-ng as a source of pressure on each shared resource."""

import math
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from hire.common.errors import HireError, MissingRequirement
from hire.profiler import network
from hire.profiler.running import ANYWHERE, BackgroundRun, Command, RunEnvironment, started

STRESS_NG = "stress-ng"
SETTLE_S = 0.25
"""For stress-ng to start its workers and touch their memory."""
USUAL_CACHE = 32 * 2**20


def missing_for_stress() -> MissingRequirement | None:
    if shutil.which(STRESS_NG):
        return None
    return MissingRequirement(f"{STRESS_NG} is not on PATH", "sudo apt install stress-ng")


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def machine() -> str:
    """This machine in a few words, for a profile's `source`."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(cores())} cores of {model[1] if model else platform.machine()}"


def cache_bytes() -> int:
    """The size of the last-level cache."""
    sizes = Path(f"/sys/devices/system/cpu/cpu{cores()[0]}/cache").glob("index*/size")
    return max(
        (int(size.read_text().strip().removesuffix("K")) * 1024 for size in sizes), default=USUAL_CACHE
    )


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder in the current one, if possible: that is the program's disk, and /tmp may be RAM."""
    where = Path.cwd() if os.access(".", os.W_OK) else "/var/tmp"
    with tempfile.TemporaryDirectory(prefix=".hire-profile-", dir=where) as folder:
        yield Path(folder)


def _arguments(resource: str, workers: int) -> str:
    """stress-ng's flags for one resource. It divides a number of bytes among the workers."""
    sweep = f"--vm {workers} --vm-keep --vm-method write64 --vm-madvise hugepage --vm-bytes"
    return {
        "cpu": f"--cpu {workers} --cpu-method int64",
        "cache": f"{sweep} {workers * max(cache_bytes() // len(cores()), 2**21)}",
        "memory-bandwidth": f"{sweep} {workers * max(8 * cache_bytes() // len(cores()), 2**26)}",
        "disk": f"--hdd {workers} --hdd-opts direct,wr-seq --hdd-write-size 1M --hdd-bytes {32 * workers}M",
        "network": f"--sock {workers}",
    }[resource]


def stressor(resource: str, workers: int, scratch: Path) -> tuple[Command, RunEnvironment]:
    """The stress-ng command for a resource. Its sockets listen on every address, so they get a namespace."""
    command = (STRESS_NG, *_arguments(resource, workers).split(), "--temp-path", str(scratch))
    return Command(command), network.namespace() if resource == "network" else ANYWHERE


@contextmanager
def neighbour(program: Command, around: RunEnvironment, duty: float = 1) -> Iterator[BackgroundRun]:
    """A program that must keep running for as long as the block does."""
    with started(program, around, repeat=True, duty=duty) as running:
        yield running
        if (done := running.stop()).status is not None:
            raise HireError(f"while it ran in the background, {done.failure(program)}")


def pressing(resource: str, level: float, scratch: Path) -> AbstractContextManager[BackgroundRun]:
    """Presses on a resource during a block. Level 1 is a busy process on each core.

    A fraction of a worker is one that runs for that fraction of the time.
    """
    processes = 2 if resource == "network" else 1  # a sender and a receiver
    wanted = level * len(cores()) / processes
    workers = math.ceil(wanted)
    return neighbour(*stressor(resource, workers, scratch), duty=wanted / workers)
