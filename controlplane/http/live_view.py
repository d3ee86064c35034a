"""Follows a controller for the live page, so that its timeline is there before anyone opens it."""

import asyncio
import json
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from hire.common.types import Json
from hire.common.units import CORE, significant
from hire.controlplane.http import reports
from hire.controlplane.http.flavor_meter import FlavorMeter
from hire.controlplane.lifecycle.agent_client import AgentError
from hire.controlplane.lifecycle.controller import Controller
from hire.controlplane.lifecycle.load import AGENT_TIMEOUT_S
from hire.controlplane.timing import IDLE_BITS_A_SECOND, now_ms
from hire.controlplane.view.scene import Scene, describe_cluster, scene_of
from hire.controlplane.view.timeline import Timeline
from hire.scheduler.live.recording import VIEW

LOOK_EVERY_S = 0.5
CPU_SHARE, CPU_SHARE_IF_WATCHED = 0.02, 0.2
"""The most of a core that looking may take: by itself, and for pages that ask."""
USAGE_EVERY_S = 2.0
MOMENTS_KEPT = 1000
ENDED_SHOWN = 5


class LiveView:
    """The timeline of one controller. `record` takes each moment as a line of a recording."""

    def __init__(self, controller: Controller, record: Callable[[str], object] | None = None) -> None:
        self._controller, self._record = controller, record
        self._id = secrets.token_hex(8)
        self._timeline, self._meter = Timeline(), FlavorMeter()
        self._cluster = describe_cluster(controller.scheduler.cluster)
        self._status: Json = {}
        self._scene: Scene = {}
        self._load: Json = {}
        self._cpu_seconds: dict[str, float] = {}
        self._containers: Json = {}
        self._containers_at = 0.0
        self._looked_at, self._look_s = 0.0, 0.0
        """When the last look ended, and the CPU time that it took."""

    async def run(self) -> None:
        """If it fails, the controller goes on."""
        try:
            while True:
                await self._measure_containers()
                self.look()
                await asyncio.sleep(max(LOOK_EVERY_S, self._look_s / CPU_SHARE))
        except Exception:
            logging.getLogger(__name__).exception("the live page's timeline has stopped")

    def since(self, timeline: str, number: int) -> Json:
        """The moments after that one. A page that knows another controller's timeline gets all of them."""
        if time.monotonic() - self._looked_at >= self._look_s / CPU_SHARE_IF_WATCHED:
            self.look()
        known = timeline == self._id
        return {
            "timeline": self._id,
            "cluster": None if known else self._cluster,
            "moments": [each for each in self._timeline.moments if not known or each["number"] > number],
            "present": self._timeline.present(now_ms(), self._load),
        }

    def look(self) -> None:
        controller, started = self._controller, time.thread_time()
        status = reports.status(controller)
        inc_time_share = status.pop("inc_time_share")
        latest = {name: record for record in controller.rounds for name in record.requests}
        for request in status["requests"]:
            record = latest.get(request["name"])
            request["installed"] = record and {"entries": record.entries_written, "ms": round(record.ms)}
        if status != self._status:
            routes, down = controller.switch_manager.routing.topology, controller.context.outages.switches
            ended = status["history"][-ENDED_SHOWN:]
            self._status, self._scene = status, scene_of(controller.scheduler, status, routes, down, ended)
        self._load = self._measure() | {"inc_time_share": inc_time_share}
        if (moment := self._timeline.observe(now_ms(), self._scene, self._load)) and self._record:
            self._record(json.dumps({"call": VIEW, **moment}) + "\n")
        self._timeline.thin_out(MOMENTS_KEPT)
        self._looked_at, self._look_s = time.monotonic(), time.thread_time() - started

    def _measure(self) -> Json:
        monitor = self._controller.load
        flavors = {
            f"{request['name']}/{name}": composite["implementation"] if composite["live"] else None
            for request in self._status["requests"]
            for name, composite in request["composites"].items()
        }
        self._meter.observe(flavors, monitor.samples)
        links, clients = monitor.latest()
        return {
            "links": [
                [way["from"], way["to"], way["bits_per_second"], way["utilization"]]
                for way in links
                if way["bits_per_second"] > IDLE_BITS_A_SECOND
            ],
            "clients": {
                name: {"now": seen, "flavors": self._meter.report(name)}
                for name, seen in clients.items()
                if name.partition("/")[0] in self._scene["requests"]
            },
            "containers": self._containers,
            "activity": significant(sum(seen["per_second"] for seen in clients.values())),
        }

    async def _measure_containers(self) -> None:
        """By `request/composite/rank`: the cores and the memory that it uses, and those that it may."""
        controller, elapsed = self._controller, time.monotonic() - self._containers_at
        if elapsed < USAGE_EVERY_S:
            return
        usage: Json = {}
        if controller.context.runtime.started:
            with suppress(AgentError, TimeoutError):
                async with asyncio.timeout(AGENT_TIMEOUT_S):
                    usage = (await controller.context.runtime.agent.ask("usage"))["usage"]
        elapsed, self._containers = time.monotonic() - self._containers_at, {}
        for name, reconciler in controller.reconcilers.items():
            for each in reconciler.containers.record.containers:
                if each.task in usage and each.task in self._cpu_seconds:
                    cpu_s, memory = usage[each.task]
                    cpu, most_memory = reconciler.state.request.commands[each.composite].demand
                    self._containers[f"{name}/{each.composite}/{each.rank}"] = {
                        "cpu": [round(max(cpu_s - self._cpu_seconds[each.task], 0) / elapsed, 2), cpu / CORE],
                        "mem": [memory, most_memory],
                    }
        self._cpu_seconds = {task: cpu_s for task, (cpu_s, _) in usage.items()}
        self._containers_at = time.monotonic()
