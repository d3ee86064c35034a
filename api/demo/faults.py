"""The scenario that kills the controller, a link and switches under traffic."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from hire.common.errors import HireError
from hire.common.types import Json
from hire.demo.stage import Stage
from hire.demo.workloads import composite_for

PATIENCE_S = 60
KEYS = 50


@dataclass
class Traffic:
    """Writes a key and reads another, again and again, on each composite."""

    acknowledged: dict[tuple[str, str], bytes] = field(default_factory=dict)
    steps: int = 0
    wrong: int = 0
    retransmitted: int = 0

    def run(self, clients: dict[str, Any], stop: threading.Event) -> None:
        for step in count():
            for name, client in clients.items():
                written, read, value = f"key{step % KEYS}", f"key{step * 7 % KEYS}", b"%d" % step
                client.put(written, value)
                self.acknowledged[name, written] = value
                self.wrong += client.get(read) != self.acknowledged.get((name, read))
            self.retransmitted = sum(client.retransmitted for client in clients.values())
            self.steps += 1
            if stop.wait(0.005):
                break
        self.wrong += sum(clients[name].get(key) != value for (name, key), value in self.acknowledged.items())


@contextmanager
def _under_traffic(stage: Stage, host: str) -> Iterator[Traffic]:
    traffic, stop = Traffic(), threading.Event()
    with (
        stage.cluster.open("bank/ledger", host, timeout=PATIENCE_S, retry_after=1.0) as ledger,
        stage.cluster.open("bank/cache", host, timeout=PATIENCE_S, retry_after=1.0) as cache,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(traffic.run, {"ledger": ledger, "cache": cache}, stop)
        try:
            yield traffic
        except BaseException:
            ledger.timeout = cache.timeout = 0
            ledger.close()
            cache.close()
            raise
        finally:
            stop.set()
        running.result()


def _eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _flows(traffic: Traffic) -> bool:
    """Whether traffic makes headway."""
    target = traffic.steps + 20
    return _eventually(lambda: traffic.steps >= target)


def _bank(stage: Stage) -> Json:
    return stage.cluster.request("bank")


def _controller_dies(stage: Stage, traffic: Traffic) -> None:
    stage.scene("kill -9 the controller")
    before = _bank(stage)["composites"]
    stage.cluster.kill_controller()
    stage.check("traffic flows with no controller", None, _flows(traffic), f"{traffic.steps} steps so far")
    stage.cluster.start_controller()
    status = stage.cluster.status(wait=PATIENCE_S)
    written = sum(switch["entries_written"] for switch in status["switches"].values())
    same = (
        _bank(stage)["composites"] == before and _flows(traffic) and not written and not traffic.retransmitted
    )
    detail = f"{written} entries written, {traffic.retransmitted} packets retransmitted"
    stage.check("a new controller adopts the switches", None, same, detail)


def _link_dies(stage: Stage, traffic: Traffic, rack: str) -> None:
    """Cuts the very link by which the client's rack reaches the head of the chain."""
    head = _bank(stage)["composites"]["ledger"]["switches"][0]
    head_ip = next(e for e in stage.cluster.entries(head)["actual"] if e["table"] == "addresses")["match"][0]
    route = next(e for e in stage.cluster.entries(rack)["actual"] if e["match"] == [head_ip, 32])
    ports = stage.cluster.call("GET", "/v1/network")["switches"][rack]["ports"]
    other = next(name for name, port in ports.items() if [port] == route["arguments"])
    stage.scene(f"Cut the link {rack} - {other}, which carries the chain's writes")
    stage.cluster.testbed.set_link(rack, other, up=False)
    seen = _eventually(lambda: {rack, other} in map(set, stage.cluster.status()["broken_links"]))
    flows = seen and _flows(traffic)
    detail = f"found by probes; {traffic.retransmitted} packets retransmitted so far"
    stage.check("routes go round the link", None, flows, detail)
    stage.cluster.testbed.set_link(rack, other, up=True)
    _eventually(lambda: not stage.cluster.status()["broken_links"])


def _switch_dies(stage: Stage, traffic: Traffic, composite: str, position: int) -> None:
    before = _bank(stage)["composites"][composite]
    victim = before["switches"][position]
    stage.scene(f"Kill {victim}, which holds the {composite}")
    stage.cluster.testbed.set_switch(victim, up=False)

    def moved() -> bool:
        bank = _bank(stage)
        return bool(bank["live"]) and victim not in bank["composites"][composite]["switches"]

    ok = _eventually(moved) and _flows(traffic)
    stage.collect_rounds()
    after = _bank(stage)["composites"][composite]
    detail = f"from {', '.join(before['switches'])} to {', '.join(after['switches']) or 'servers'}"
    stage.check(f"the {composite} moves", before["implementation"], ok and not after["state_lost"], detail)
    stage.cluster.testbed.set_switch(victim, up=True)

    def refilled() -> bool:
        if stage.cluster.status()["switches"][victim]["state"] != "up":
            return False
        entries = stage.cluster.entries(victim)
        return bool(entries["actual"] == entries["desired"])

    stage.check(
        "the restarted switch is refilled", None, _eventually(refilled), f"{victim} reads back as intended"
    )


def faults(stage: Stage) -> None:
    if stage.room_for("netchain", "agg") < 4 or stage.room_for("netcache", "core") < 2:
        raise HireError("this scenario needs a topology with spare paths and switches, such as fat-tree:4")
    stage.scene("A bank keeps a ledger in a chain and a cache in the core, and never stops writing")
    composites = {
        "ledger": composite_for("netchain", "netchain", locality="agg"),
        "cache": composite_for("netcache", locality="core"),
    }
    stage.submit({"name": "bank", "composites": composites})
    stage.show()
    client = stage.topology.servers[-1]
    with _under_traffic(stage, client.name) as traffic:
        _flows(traffic)
        _controller_dies(stage, traffic)
        _link_dies(stage, traffic, stage.topology.switches[client.switch].name)
        _switch_dies(stage, traffic, "ledger", 0)
        _switch_dies(stage, traffic, "cache", 0)
    stage.scene("The outcome")
    detail = f"{2 * traffic.steps} writes acknowledged, {traffic.wrong} stale or wrong reads"
    stage.check("no acknowledged write was lost", "netchain", traffic.steps > 0 and not traffic.wrong, detail)
    stage.show()
    stage.cancel("bank")
    stage.check_clean()
