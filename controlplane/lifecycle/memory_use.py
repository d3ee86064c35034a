"""Measures how much of their SRAM instances use, for a policy that may resize them."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from hire.controlplane.lifecycle.context import ControllerContext
from hire.controlplane.lifecycle.deployer import Deployment
from hire.controlplane.lifecycle.inspector import RecordReply
from hire.controlplane.lifecycle.request import RequestReconciler
from hire.controlplane.lifecycle.wiring import FATES
from hire.controlplane.p4runtime.session import SwitchError
from hire.controlplane.timing import now_ms
from hire.p4src.tables import Key
from hire.p4src.wire import Record
from hire.scheduler.model.memory import SramUse
from hire.services.driver import Reading

SAMPLE_TICKS = 8
"""Between two samples: 2 s."""
WINDOW_SAMPLES = 15
"""A reading covers so many of those periods: 30 s."""
SHARE_STEPS = 20
"""Shares are rounded up to 5 %, so that small changes cause no round."""

log = logging.getLogger(__name__)


class _Sample(NamedTuple):
    """Of one instance on one switch."""

    packets: tuple[int, ...]
    """By fate, since it began."""
    memory: RecordReply


_BEGINNING = _Sample((0,) * len(FATES), RecordReply(0, Record()))


class MemoryMonitor:
    """Samples the instances that could be resized, has their drivers judge that, and tells the scheduler."""

    def __init__(
        self,
        context: ControllerContext,
        reconcilers: Mapping[str, RequestReconciler],
        wake: Callable[[], None],
    ) -> None:
        self._context, self._reconcilers, self._wake = context, reconcilers, wake
        self._inspector = context.deployer.inspector
        self._period_s = SAMPLE_TICKS * context.timing.tick
        self._samples: dict[Deployment, dict[int, deque[_Sample]]] = {}
        """By switch, oldest first."""
        self._failed: set[str] = set()
        """The drivers that have raised, which is logged once."""

    async def run(self) -> None:
        while self._context.scheduler.makes_moves:
            await asyncio.sleep(self._period_s)
            self._samples = {each: self._samples.get(each, {}) for each in self._resizable()}
            switches = {switch for deployment in self._samples for switch in deployment.switches}
            await asyncio.gather(*map(self._sample, switches))
            if self._samples:
                async with self._context.rounds.between():
                    self._report()

    def _resizable(self) -> dict[Deployment, tuple[RequestReconciler, str]]:
        return {
            deployment: (reconciler, name)
            for reconciler in self._reconcilers.values()
            for name, deployment in reconciler.deployments.items()
            if deployment.switches
            and deployment.wiring.driver.measures_memory
            and reconciler.is_live(name)
            and not reconciler.is_leaving(name)
            and reconciler.state.held[name].groups[0].sram_bounds
        }

    async def _sample(self, switch: int) -> None:
        """A switch that is late is left out this time."""
        with suppress(SwitchError, TimeoutError):
            async with asyncio.timeout(self._period_s + self._context.timing.grace):
                counts = await self._inspector.counts(switch)
                for deployment in (each for each in self._samples if switch in each.switches):
                    instance = deployment.instance
                    samples = self._samples[deployment].setdefault(switch, deque(maxlen=WINDOW_SAMPLES + 1))
                    packets = tuple(counts.get(Key("fates", (instance.id, i)), 0) for i in range(len(FATES)))
                    with suppress(SwitchError):  # it has just been removed
                        samples.append(_Sample(packets, await self._inspector.summary(instance, switch)))

    def _report(self) -> None:
        for deployment, (reconciler, name) in self._resizable().items():
            use = self._use(deployment)
            if use and use != reconciler.state.held[name].groups[0].sram_use:
                self._context.scheduler.measure_sram(reconciler.name, name, use, now_ms())
                self._wake()

    def _use(self, deployment: Deployment) -> SramUse | None:
        """That of its fullest switch. None until each has answered."""
        driver, slots = deployment.wiring.driver, deployment.wiring.binding.slots
        samples = [self._samples.get(deployment, {}).get(switch, deque()) for switch in deployment.switches]
        if not all(samples):
            return None
        try:
            uses = [driver.memory_use(_reading(each, slots)) for each in samples]
            share = math.ceil(SHARE_STEPS * max(use.slots for use in uses) / slots) / SHARE_STEPS
            full = any(use.full for use in uses)
        except Exception as error:  # a driver may be a user's
            if deployment.instance.driver not in self._failed:
                log.warning("%s: its driver cannot measure its memory: %r", deployment.instance.name, error)
            self._failed.add(deployment.instance.driver)
            return None
        return SramUse(min(max(share, 0), 1), full, all(len(each) > WINDOW_SAMPLES for each in samples))


def _reading(samples: deque[_Sample], slots: int) -> Reading:
    then, now = samples[0] if len(samples) > WINDOW_SAMPLES else _BEGINNING, samples[-1]
    packets = {fate: max(b - a, 0) for fate, a, b in zip(FATES, then.packets, now.packets, strict=True)}
    return Reading(slots, now.memory.used, packets, now.memory.record, then.memory.record)
