"""Traffic that goes on, and checks its answers, while a scenario moves or breaks things."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from hire.common.processes import wait_until
from hire.demo.context import DemoContext

PATIENCE_S = 60
KEYS = 50


def eventually(condition: Callable[[], object]) -> bool:
    return wait_until(condition, PATIENCE_S, poll_s=0.1)


@dataclass
class SteadyTraffic:
    """Writes a key and reads another, again and again, on each composite."""

    acknowledged: dict[tuple[str, str], bytes] = field(default_factory=dict)
    steps: int = 0
    wrong: int = 0
    retransmitted: int = 0
    pauses_ms: list[float] = field(default_factory=list)
    """For each new instance that a client met: how long the write and read took in which it did."""

    def run(self, clients: dict[str, Any], stop: threading.Event) -> None:
        for step in count():
            for name, client in clients.items():
                written, read, value = f"key{step % KEYS}", f"key{step * 7 % KEYS}", b"%d" % step
                instance, began = client.binding.instance, time.monotonic()
                client.put(written, value)
                self.acknowledged[name, written] = value
                self.wrong += client.get(read) != self.acknowledged.get((name, read))
                if client.binding.instance != instance:
                    self.pauses_ms.append(1000 * (time.monotonic() - began))
            self.retransmitted = sum(client.retransmitted for client in clients.values())
            self.steps += 1
            if stop.wait(0.005):
                break
        self.wrong += sum(clients[name].get(key) != value for (name, key), value in self.acknowledged.items())

    def makes_progress(self, steps: int = 20) -> bool:
        """Whether it completes so many more steps within PATIENCE_S."""
        target = self.steps + steps
        return eventually(lambda: self.steps >= target)


@contextmanager
def under_traffic(demo: DemoContext, composites: Sequence[str], host: str) -> Iterator[SteadyTraffic]:
    traffic, stop = SteadyTraffic(), threading.Event()
    with ExitStack() as stack:
        clients = {
            name: stack.enter_context(demo.cluster.open(name, host, timeout=PATIENCE_S, retry_after=1.0))
            for name in composites
        }
        running = stack.enter_context(ThreadPoolExecutor(1)).submit(traffic.run, clients, stop)
        try:
            yield traffic
        except BaseException:
            for client in clients.values():
                client.timeout = 0
                client.close()
            raise
        finally:
            stop.set()
        running.result()
