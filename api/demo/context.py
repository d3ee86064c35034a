"""What a scenario runs with: a cluster, somewhere to print, and a list of checks."""

from collections.abc import Callable, Mapping
from typing import Any

from hire.cluster import LiveCluster
from hire.common.errors import HireError
from hire.common.types import Json
from hire.controlplane.p4runtime.entries import BASE_TABLES
from hire.topologies.graph import Topology

PATIENT: Json = {"retry_after": 2.0}
"""For clients whose packets are counted: a busy machine must not look like loss."""
_DONE = {"round": "placed", "departure": "removed", "repair": "repaired", "move": "moved"}


class DemoContext:
    """The cluster on which a scenario runs, and the checks and rounds that it has seen so far."""

    def __init__(
        self, cluster: LiveCluster, topology: Topology, seed: int, say: Callable[[object], None]
    ) -> None:
        self.cluster = cluster
        self.topology = topology
        self.seed = seed
        self.say = say
        self.checks: list[Json] = []
        self.rounds: list[Json] = []
        self.results: Json = {}
        """What a scenario has measured, for `--json`."""

    def play(self, scenario: Callable[["DemoContext"], None]) -> None:
        try:
            scenario(self)
            self.collect_rounds()
        except HireError as error:
            self.check("the scenario ran to its end", None, False, str(error))

    def scene(self, title: str) -> None:
        self.say(f"\n== {title}")

    def check(self, name: str, service: str | None, ok: bool, detail: str) -> None:
        self.checks.append({"name": name, "service": service, "ok": ok, "detail": detail})
        self.say(f"{'ok    ' if ok else 'FAILED'} {name}: {detail}")

    def submit(self, request: Mapping[str, Any]) -> Json:
        """Returns its composites once it is live. By default they stay put: a move resets packet counts."""
        placed = self.cluster.submit({"movable": False, **request}, wait=60)
        if not placed["live"]:
            raise HireError(f"{placed['name']} is {placed['state']}: {placed['reason']}")
        self.collect_rounds()
        return dict(placed["composites"])

    def cancel(self, name: str) -> None:
        self.cluster.cancel(name)
        self.collect_rounds()

    def collect_rounds(self) -> None:
        since = self.rounds[-1]["at"] if self.rounds else 0
        for each in self.cluster.rounds():
            if each["at"] >= since and each not in self.rounds:
                self.rounds.append(each)
                if each["requests"]:
                    what = _DONE[each["kind"]]
                    took = f"{each['entries_written']} entries written, {each['ms']:.0f} ms"
                    self.say(f"       {what} {', '.join(each['requests'])}: {took}")

    def show(self) -> Json:
        status = self.cluster.status(wait=60)
        self.say("")
        self.say(status)
        return status

    def room_for(self, service: str, tier: str | None = None) -> int:
        """How many switches, of `tier` if given, support the service."""
        return sum(
            tier in (None, switch.tier) and (switch.type.services is None or service in switch.type.services)
            for switch in self.topology.switches
        )

    def check_clean(self) -> None:
        """Reads every switch back, after all tenants have left."""
        status = self.cluster.status(wait=60)
        up = [name for name, switch in status["switches"].items() if switch["state"] != "down"]
        left = sum(
            entry["table"] not in BASE_TABLES for name in up for entry in self.cluster.entries(name)["actual"]
        )
        charged = sum(any(switch["used"].values()) for switch in status["switches"].values())
        detail = f"{left} tenant entries on {len(up)} switches, and {charged} switches still charged"
        self.check("everything was given back", None, not left and not charged, detail)
