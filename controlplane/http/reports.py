"""The status of requests and switches, as the JSON that the API returns."""

import asyncio
from contextlib import suppress
from dataclasses import asdict

from hire.common.types import Json
from hire.controlplane.lifecycle.controller import Controller
from hire.controlplane.lifecycle.deployer import LEARNED, Deployment
from hire.controlplane.lifecycle.inspector import DROPS
from hire.controlplane.lifecycle.request import RequestReconciler
from hire.controlplane.lifecycle.wiring import FATES, recirculation_rate
from hire.controlplane.p4runtime.session import SwitchError
from hire.controlplane.timing import now_ms
from hire.p4src.tables import Entries, Key
from hire.scheduler.live.report import describe_request, describe_servers, describe_switches

MEASURE_S = 2.0
"""A switch that takes longer is left out of the figures."""


def _unavailable(reconciler: RequestReconciler, composite: str) -> Json | None:
    machines, deadline = reconciler.waiting_for(composite), reconciler.gives_up_at(composite)
    if machines and deadline is not None:
        reason = (
            f"it waits for {', '.join(machines)}, which may hold the only copy of its data, for another"
            f" {max(deadline - now_ms(), 0) // 1000} s or until `hire give-up {reconciler.name}/{composite}`"
        )
        if error := reconciler.deployments[composite].export_error:
            reason += f"; the data cannot be exported: {error}"
    elif machines:
        reason = f"no answer from {', '.join(machines)}"
    elif reconciler.keeps_crashing(composite):
        crashes = reconciler.crashes[composite]
        reason = f"its server tasks have crashed {crashes.count} times in a row"
    else:
        return None
    return {"reason": reason, "waiting_for": machines, "gives_up_at": deadline}


def _missing_switches(controller: Controller, reconciler: RequestReconciler, composite: str) -> list[str]:
    """Those of its chain that it runs on without."""
    placed, deployment = reconciler.state.assignments.get(composite), reconciler.deployments.get(composite)
    names = controller.scheduler.cluster.switches.names
    if not placed or not deployment or reconciler.is_leaving(composite):
        return []
    return [names[i] for i in placed.switches if i not in deployment.switches]


def _progress(reconciler: RequestReconciler) -> str:
    """What a placed request that is not live is waiting for, if no machine has failed."""
    state = reconciler.state
    if awaited := sorted({each.instance.name for c in state.assignments for each in reconciler.awaited(c)}):
        return f"waiting for {', '.join(awaited)} to make room"
    return "being moved" if any(move.under_way for move in state.moves) else "being installed"


def request_status(controller: Controller, reconciler: RequestReconciler) -> Json:
    described = describe_request(reconciler.state, controller.network.topology)
    for name, composite in described["composites"].items():
        composite |= {"live": reconciler.is_live(name), "state_lost": name in reconciler.lost}
        crashes = reconciler.crashes.get(name)
        composite["crashes"] = crashes and {"count": crashes.count, "at": crashes.at, "error": crashes.error}
        composite["unavailable"] = _unavailable(reconciler, name)
        composite["missing_switches"] = _missing_switches(controller, reconciler, name)
        composite["unmovable"] = reconciler.why_unmovable(name)
        composite |= reconciler.containers.describe(name)
        deployment = reconciler.deployments.get(name)
        followed = controller.deployer.routes.followed.get(deployment.instance.id, ()) if deployment else ()
        for i, path in enumerate(composite["paths"]):
            path["followed"] = reconciler.state.assignments[name].paths[i] in followed
    if reconciler.leaving:
        described["reason"] = "being removed"
    elif described["state"] == "placed" and not reconciler.live:
        described["reason"] = "; ".join(
            f"{name} is unavailable: {composite['unavailable']['reason']}"
            for name, composite in described["composites"].items()
            if composite["unavailable"]
        ) or controller.last_errors.get(
            reconciler.name, reconciler.containers.trouble or _progress(reconciler)
        )
    described |= {"live": reconciler.live, "live_at": reconciler.live_at, "expires_at": reconciler.expires_at}
    return described | {"ended_at": None}


def named_status(controller: Controller, name: str) -> Json:
    """Of a request that is held, or is in the history."""
    return controller.ended(name) or request_status(controller, controller.reconciler(name))


def status(controller: Controller) -> Json:
    manager, topology = controller.switch_manager, controller.network.topology
    switches = describe_switches(controller.scheduler.cluster)
    for i, switch in enumerate(switches.values()):
        error = manager.last_errors.get(i) or (None if i in manager.usable else "its links are down")
        switch["state"] = "down" if error else "drained" if i in controller.detector.drained else "up"
        switch["entries_written"] = manager.switches[i].written
        switch["reason"] = str(error) if error else None
    return {
        "requests": [request_status(controller, each) for each in controller.reconcilers.values()],
        "history": list(filter(None, map(controller.ended, controller.history.statuses))),
        "inc_time_share": controller.switch_time.share,
        "switches": switches,
        "servers": describe_servers(controller.scheduler.cluster),
        "broken_links": [[topology.switches[end].name for end in link] for link in sorted(manager.broken)],
        "dead_servers": [topology.servers[i].name for i in sorted(controller.context.outages.servers)],
    }


def rounds(controller: Controller) -> list[Json]:
    return [asdict(record) | {"ms": round(record.ms, 2)} for record in controller.rounds]


async def measured_status(controller: Controller) -> Json:
    """`status`, with what each instance has really used beside what it has reserved, and the load."""
    links, clients = await controller.load.report()
    report = status(controller)
    report["links"] = links
    for request in report["requests"]:
        for name, composite in request["composites"].items():
            composite["clients"] = clients.get(f"{request['name']}/{name}")
    deployer = controller.deployer
    deployments = [
        (composite, deployment)
        for request in report["requests"]
        for name, composite in request["composites"].items()
        if (deployment := controller.reconcilers[request["name"]].deployments.get(name))
    ]

    async def measure(switch: int, name: str) -> None:
        with suppress(SwitchError, TimeoutError):
            async with asyncio.timeout(MEASURE_S):
                counts = await deployer.inspector.counts(switch)
                report["switches"][name]["drops"] = {
                    c: counts[Key("drops", (i,))] for i, c in enumerate(DROPS)
                }
                for composite, deployment in deployments:
                    if switch in deployment.switches and deployment.instance.id in deployer.deployments:
                        usage = await _usage(controller, deployment, switch, counts)
                        composite.setdefault("usage", {})[name] = usage

    await asyncio.gather(*(measure(i, name) for i, name in enumerate(report["switches"])))
    return report


async def _usage(controller: Controller, deployment: Deployment, switch: int, counts: dict[Key, int]) -> Json:
    instance = deployment.instance
    return {
        "records_reserved": deployment.wiring.binding.slots,
        "records_used": (await controller.deployer.inspector.summary(instance, switch)).used,
        "recirculation_pps_reserved": recirculation_rate(instance, switch, controller.network),
        "recirculated": counts.get(Key("passes", (instance.id, 1)), 0),
        "throttled": counts.get(Key("passes", (instance.id, 0)), 0),
        "hot_keys": len(controller.switch_manager.switches[switch].wanted.get((LEARNED, instance.id), ())),
        "packets": {fate: counts.get(Key("fates", (instance.id, i)), 0) for i, fate in enumerate(FATES)},
    }


def listed(entries: Entries) -> list[Json]:
    return [
        {"table": key.table, "match": key.match, "action": action.name, "arguments": action.arguments}
        for key, action in sorted(entries.items())
    ]
