"""The controller's figures for Prometheus."""

from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from hire.common.types import Json
from hire.controlplane.http.reports import measured_status
from hire.controlplane.lifecycle.controller import Controller
from hire.controlplane.lifecycle.history import Ending

HELP = {
    "requests": "Requests by state.",
    "requests_ended_total": "Requests that have succeeded, failed or expired.",
    "container_restarts_total": "Restarts of a composite's containers.",
    "requests_live": "Requests that take traffic.",
    "submissions_total": "New requests.",
    "departures_total": "Requests cancelled or expired.",
    "repairs_total": "Repairs begun.",
    "moves_total": "Moves that have ended: up to switches, down to servers, aside, resized or failed.",
    "move_pause_seconds_total": "Time for which those composites stood still.",
    "switch_seconds_wanted_total": "Switches that running composites have wanted, times seconds.",
    "switch_seconds_served_total": "The part of that which they had.",
    "rounds_total": "Scheduling rounds.",
    "policy_failures_total": "Calls of the policy that raised, overran or answered wrongly.",
    "round_seconds_total": "Time spent deciding.",
    "pipeline_pushes_total": "Pipelines pushed.",
    "broken_links": "Links between switches that are down.",
    "entries_written_total": "P4Runtime updates that a switch accepted.",
    "switch_up": "Whether a switch is connected and reachable.",
    "switch_capacity": "Stages, SRAM bytes, recirculation per cent.",
    "switch_used": "What is reserved, shared part included.",
    "switch_shared": "The shared part.",
    "switch_drops_total": "Packets dropped outside any instance.",
    "instance_records": "Records written.",
    "instance_packets_total": "An instance's packets by what became of them.",
    "instance_passes_total": "Recirculations, granted or not.",
    "link_bytes_total": "Bytes of the frames that a link has carried in one direction.",
    "link_bits_per_second": "Its load over the last 5 s.",
    "link_bandwidth_bits_per_second": "Its bandwidth, if it has one.",
    "client_operations_per_second": "Operations that a composite's clients completed, over the last 5 s.",
    "client_latency_seconds": "How long they took. Quantiles are over the last 5 s or, if idle, all time.",
}
SUMMARIES = ("client_latency_seconds",)


def _kind(name: str) -> str:
    return "summary" if name in SUMMARIES else "counter" if name.endswith("_total") else "gauge"


class _Samples:
    """A collector of one scrape's samples."""

    def __init__(self) -> None:
        self._families = {
            name: Metric(f"hire_{name.removesuffix('_total')}", text, _kind(name))
            for name, text in HELP.items()
        }

    def add(self, name: str, value: float, suffix: str = "", /, **labels: str) -> None:
        self._families[name].add_sample(f"hire_{name}{suffix}", labels, value)

    def collect(self) -> list[Metric]:
        return list(self._families.values())


def _add_link(samples: _Samples, link: Json) -> None:
    ends = {"from": link["from"], "to": link["to"]}
    samples.add("link_bytes_total", link["bytes"], **ends)
    samples.add("link_bits_per_second", link["bits_per_second"], **ends)
    if link["bandwidth"]:
        samples.add("link_bandwidth_bits_per_second", link["bandwidth"], **ends)


def _add_clients(samples: _Samples, clients: Json, labels: dict[str, str]) -> None:
    samples.add("client_operations_per_second", clients["per_second"], **labels)
    for quantile, key in (("0.5", "p50_ms"), ("0.99", "p99_ms")):
        samples.add("client_latency_seconds", clients[key] / 1000, quantile=quantile, **labels)
    samples.add("client_latency_seconds", clients["operations"], "_count", **labels)
    samples.add("client_latency_seconds", clients["seconds"], "_sum", **labels)


async def metrics(controller: Controller) -> bytes:
    report, samples = await measured_status(controller), _Samples()
    for state in ("placed", "pending", "rejected"):
        samples.add("requests", sum(request["state"] == state for request in report["requests"]), state=state)
    for state in get_args(Ending):
        samples.add("requests_ended_total", controller.totals[state], state=state)
    samples.add("requests_live", sum(request["live"] for request in report["requests"]))
    for name in ("submissions", "departures", "repairs", "rounds", "policy_failures"):
        samples.add(f"{name}_total", controller.totals[name])
    samples.add("round_seconds_total", controller.totals["round_us"] / 1e6)
    moves = controller.context.moves.totals
    for outcome in ("up", "down", "aside", "resized", "failed"):
        samples.add("moves_total", moves[outcome], outcome=outcome)
    samples.add("move_pause_seconds_total", moves["pause_ms"] / 1000)
    samples.add("switch_seconds_wanted_total", controller.switch_time.wanted_ms / 1000)
    samples.add("switch_seconds_served_total", controller.switch_time.served_ms / 1000)
    samples.add("pipeline_pushes_total", controller.switch_manager.pushes)
    samples.add("broken_links", len(report["broken_links"]))
    for name, switch in report["switches"].items():
        samples.add("entries_written_total", switch["entries_written"], switch=name)
        samples.add("switch_up", switch["state"] != "down", switch=name)
        for part in ("capacity", "used", "shared"):
            for resource, amount in switch[part].items():
                samples.add(f"switch_{part}", amount, switch=name, resource=resource)
        for cause, packets in switch.get("drops", {}).items():
            samples.add("switch_drops_total", packets, switch=name, cause=cause)
    for link in report["links"]:
        _add_link(samples, link)
    for request in report["requests"]:
        for name, composite in request["composites"].items():
            labels = {"request": request["name"], "composite": name, "service": composite["implementation"]}
            if composite["containers"]:
                restarts = sum(container["restarts"] for container in composite["containers"])
                samples.add("container_restarts_total", restarts, request=request["name"], composite=name)
            if composite["clients"] and composite["implementation"]:
                _add_clients(samples, composite["clients"], labels)
            for switch, usage in composite.get("usage", {}).items():
                samples.add("instance_records", usage["records_used"], switch=switch, **labels)
                for fate, packets in usage["packets"].items():
                    samples.add("instance_packets_total", packets, switch=switch, fate=fate, **labels)
                for outcome in ("recirculated", "throttled"):
                    samples.add(
                        "instance_passes_total", usage[outcome], switch=switch, outcome=outcome, **labels
                    )
    return generate_latest(samples)
