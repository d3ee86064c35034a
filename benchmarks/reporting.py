"""What the benchmarks share: Markdown tables on standard output, and a measure of the machine's speed."""

import time
from collections.abc import Iterable, Sequence

AUTHORS_LOOP_S = 0.41
"""The CPU time of the loop below on the machine that timed mblo/hire-cluster-simulator (927d340)."""


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints each row as soon as it is known, since one may take minutes."""
    print(f"\n{title}\n")
    for part in ([headings, ["---"] * len(headings)], rows):
        for row in part:
            print("|", " | ".join(map(str, row)), "|", flush=True)


def machine_slowness() -> float:
    """How many times slower this machine is, right now, than the one that timed the authors' simulator."""
    began, x = time.process_time(), 0
    for i in range(5_000_000):
        x += i * i % 7
    return (time.process_time() - began) / AUTHORS_LOOP_S
