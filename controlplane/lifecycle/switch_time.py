"""The live figure `inc_time_share`."""

from collections.abc import Iterable

from hire.controlplane.lifecycle.request import RequestReconciler
from hire.controlplane.timing import now_ms


class SwitchTime:
    """Switch-milliseconds since the controller started, sampled at each health check.

    From when its request goes live, a composite wants the switches of its service, or on servers those of its
    first service. It is served while an instance on switches takes traffic.
    """

    def __init__(self) -> None:
        self.wanted_ms = self.served_ms = 0
        self._sampled_at = now_ms()

    @property
    def share(self) -> float | None:
        """Per cent."""
        return round(100 * self.served_ms / self.wanted_ms, 2) if self.wanted_ms else None

    def sample(self, reconcilers: Iterable[RequestReconciler]) -> None:
        since, self._sampled_at = self._sampled_at, now_ms()
        for reconciler in reconcilers:
            if reconciler.live_at is None or reconciler.leaving:
                continue
            passed_ms = self._sampled_at - max(since, reconciler.live_at)
            for name, composite in reconciler.state.request.composites.items():
                deployment = reconciler.deployments.get(name)
                needs = [option.switches for option in composite.implementations.values() if option.switches]
                if deployment and deployment.switches and reconciler.is_live(name):
                    self.served_ms += passed_ms * len(deployment.switches)
                    self.wanted_ms += passed_ms * len(deployment.switches)
                elif needs:
                    self.wanted_ms += passed_ms * needs[0].count
