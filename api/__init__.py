"""HIRE: one scheduler for in-network computing. docs/python.md lists these names, which load on first use."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hire.cluster import LiveCluster, connect, live_cluster
    from hire.common.errors import HireError, InputError
    from hire.hosts.client import NoAnswerError, open_composite
    from hire.planning import composite, plan, request
    from hire.sim.config import SimConfig
    from hire.sim.results.store import load_result
    from hire.sim.run import simulate
    from hire.testbed.programmed.network import P4Network, p4_network
    from hire.testbed.switches.bare import BareSwitch, bare_switch
    from hire.testbed.switches.entries import CloneSession, MulticastGroup, P4RuntimeError, TableEntry

__all__ = [
    "BareSwitch",
    "CloneSession",
    "HireError",
    "InputError",
    "LiveCluster",
    "MulticastGroup",
    "NoAnswerError",
    "P4Network",
    "P4RuntimeError",
    "SimConfig",
    "TableEntry",
    "bare_switch",
    "composite",
    "connect",
    "live_cluster",
    "load_result",
    "open_composite",
    "p4_network",
    "plan",
    "request",
    "simulate",
]

_HOMES = {
    "hire.cluster": ("LiveCluster", "connect", "live_cluster"),
    "hire.planning": ("composite", "plan", "request"),
    "hire.sim.config": ("SimConfig",),
    "hire.sim.results.store": ("load_result",),
    "hire.sim.run": ("simulate",),
    "hire.testbed.programmed.network": ("P4Network", "p4_network"),
    "hire.testbed.switches.bare": ("BareSwitch", "bare_switch"),
    "hire.testbed.switches.entries": ("CloneSession", "MulticastGroup", "P4RuntimeError", "TableEntry"),
    "hire.hosts.client": ("NoAnswerError", "open_composite"),
    "hire.common.errors": ("HireError", "InputError"),
}
_NEED_UNIX = (
    "hire.cluster",
    "hire.testbed.programmed.network",
    "hire.testbed.switches.bare",
    "hire.hosts.client",
)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            if module in _NEED_UNIX:
                from hire.common.platforms import missing_unix, require

                require(f"hire.{name}", missing_unix())
            return pkgutil.resolve_name(f"{module}:{name}")
    raise AttributeError(f"module 'hire' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
