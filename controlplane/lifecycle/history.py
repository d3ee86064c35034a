"""The requests that have succeeded, failed or expired, with their logs."""

from typing import Literal

from hire.common.types import Json
from hire.controlplane.lifecycle.journal import Journal
from hire.controlplane.lifecycle.request import RequestReconciler
from hire.controlplane.lifecycle.runtime import ContainerRuntime
from hire.controlplane.timing import now_ms
from hire.scheduler.live.report import describe_request
from hire.topologies.graph import Topology

HISTORY_KEPT = 100

Ending = Literal["succeeded", "failed", "expired"]


def last_status(reconciler: RequestReconciler, ending: Ending, topology: Topology) -> Json:
    """It has the keys of any request's status, and says where the request last ran."""
    status = describe_request(reconciler.state, topology)
    for name, composite in status["composites"].items():
        composite |= {
            "live": False,
            "state_lost": name in reconciler.lost,
            "crashes": None,
            "unavailable": None,
            "missing_switches": [],
            "unmovable": None,
        }
        composite |= reconciler.containers.describe(name, ended=True)
    times = {"live_at": reconciler.live_at, "expires_at": reconciler.expires_at, "ended_at": now_ms()}
    return status | {"state": ending, "reason": reconciler.containers.record.failure, "live": False} | times


class History:
    """The last status of each of the latest requests that ended by themselves, oldest first."""

    def __init__(self, journal: Journal, runtime: ContainerRuntime) -> None:
        self.statuses = journal.history()
        self._journal = journal
        self._runtime = runtime

    def add(self, status: Json) -> None:
        """In the journal, it takes the place of the request in one step."""
        while len(self.statuses) >= HISTORY_KEPT:
            self.forget(next(iter(self.statuses)))
        self._journal.retire(status["name"], status)
        self.statuses[status["name"]] = status

    def forget(self, name: str) -> None:
        if name in self.statuses:
            self._journal.forget_history(name)
            del self.statuses[name]
            self._runtime.delete_logs(name)
