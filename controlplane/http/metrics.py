"""The controller's figures in Prometheus's text format."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hire.common.types import Json
from hire.controlplane.http.reports import measured_status
from hire.controlplane.lifecycle.controller import Controller


class _Family(NamedTuple):
    name: str
    help: str
    samples: Iterable[tuple[dict[str, str], float]]

    def lines(self) -> Iterator[str]:
        yield f"# HELP hire_{self.name} {self.help}"
        yield f"# TYPE hire_{self.name} {'counter' if self.name.endswith('_total') else 'gauge'}"
        for labels, value in self.samples:
            # A name holds neither quotes, backslashes nor line ends.
            inside = ",".join(f'{key}="{text}"' for key, text in labels.items())
            yield (
                f"hire_{self.name}{{{inside}}} {float(value)}"
                if inside
                else f"hire_{self.name} {float(value)}"
            )


def _of_switches(report: Json, key: str, label: str) -> list[tuple[dict[str, str], float]]:
    return [
        ({"switch": name, label: what}, amount)
        for name, switch in report["switches"].items()
        for what, amount in switch.get(key, {}).items()
    ]


async def metrics(controller: Controller) -> str:
    report = await measured_status(controller)
    requests, totals = report["requests"], controller.totals
    usages = [
        ({"request": r["name"], "composite": name, "service": c["implementation"], "switch": switch}, usage)
        for r in requests
        for name, c in r["composites"].items()
        for switch, usage in c.get("usage", {}).items()
    ]
    states = ("placed", "pending", "rejected")
    families = [
        _Family(
            "requests",
            "Requests by state.",
            [({"state": s}, sum(r["state"] == s for r in requests)) for s in states],
        ),
        _Family("requests_live", "Requests that take traffic.", [({}, sum(r["live"] for r in requests))]),
        _Family("submissions_total", "New requests.", [({}, totals["submitted"])]),
        _Family("departures_total", "Requests cancelled or expired.", [({}, totals["departures"])]),
        _Family("repairs_total", "Repairs begun.", [({}, totals["repairs"])]),
        _Family("rounds_total", "Scheduling rounds.", [({}, totals["rounds"])]),
        _Family("round_seconds_total", "Time spent deciding.", [({}, totals["round_us"] / 1e6)]),
        _Family("pipeline_pushes_total", "Pipelines pushed.", [({}, controller.switch_manager.pushes)]),
        _Family("broken_links", "Links between switches that are down.", [({}, len(report["broken_links"]))]),
        _Family(
            "entries_written_total",
            "P4Runtime updates that a switch accepted.",
            [({"switch": switch.name}, switch.written) for switch in controller.switch_manager.switches],
        ),
        _Family(
            "switch_up",
            "Whether a switch is connected and reachable.",
            [({"switch": name}, switch["state"] != "down") for name, switch in report["switches"].items()],
        ),
        _Family(
            "switch_capacity",
            "Stages, SRAM bytes, recirculation per cent.",
            _of_switches(report, "capacity", "resource"),
        ),
        _Family(
            "switch_used", "What is reserved, shared part included.", _of_switches(report, "used", "resource")
        ),
        _Family("switch_shared", "The shared part.", _of_switches(report, "shared", "resource")),
        _Family(
            "switch_drops_total",
            "Packets dropped outside any instance.",
            _of_switches(report, "drops", "cause"),
        ),
        _Family(
            "instance_records", "Records written.", [(labels, u["records_used"]) for labels, u in usages]
        ),
        _Family(
            "instance_packets_total",
            "An instance's packets by what became of them.",
            [(labels | {"fate": fate}, n) for labels, u in usages for fate, n in u["packets"].items()],
        ),
        _Family(
            "instance_passes_total",
            "Recirculations, granted or not.",
            [
                (labels | {"outcome": key}, u[key])
                for labels, u in usages
                for key in ("recirculated", "throttled")
            ],
        ),
    ]
    return "".join(f"{line}\n" for family in families for line in family.lines())
