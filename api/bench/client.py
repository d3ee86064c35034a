"""A benchmark's client, which runs on a host: `python -m hire.bench.client ORDERS`.

It prepares, warms up, makes its timed calls, and prints a `Report` as a line of JSON. Between these phases it
prints an empty line and waits for one, so that all clients are in the same phase.
"""

import json
import sys
import time
from typing import Any, NamedTuple

from hire.bench.loads import LOADS, Load, Orders
from hire.common.errors import HireError
from hire.hosts.client import open_composite

WARM_UP = 0.4
"""Calls that are not timed go on for this share of the timed seconds, to fill caches."""
TIMEOUT_S = 60


class Report(NamedTuple):
    latencies_s: list[float]
    """Of the timed calls, which follow each other without a pause."""
    wrong: int


def _latencies(load: Load, seconds: float) -> list[float]:
    latencies, last = [], time.perf_counter()
    deadline, go_on = last + seconds, True
    while go_on:
        go_on = load.call(last < deadline)
        latencies.append((now := time.perf_counter()) - last)
        last = now
    return latencies


def _wait_for_the_others() -> None:
    print(flush=True)
    if not sys.stdin.readline():
        sys.exit("the benchmark has ended")


def play(client: Any, orders: Orders) -> None:
    load = LOADS[orders.load](client, orders)
    _wait_for_the_others()
    _latencies(load, WARM_UP * orders.seconds)
    _wait_for_the_others()
    print(json.dumps(Report(_latencies(load, orders.seconds), load.wrong)), flush=True)
    # A worker that left now could not answer a peer's retransmission, and its exit would take CPU time.
    sys.stdin.readline()


def main() -> None:
    orders = Orders(*json.loads(sys.argv[1]))
    seat = {"rank": orders.rank} if LOADS[orders.load].collective else {}
    try:
        with open_composite(orders.composite, timeout=TIMEOUT_S, **seat) as client:
            play(client, orders)
    except HireError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
