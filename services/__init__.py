"""What a service is made of, and the built-in services, one folder a family. See docs/own-service.md."""

import pkgutil
from typing import TYPE_CHECKING, Any

from hire.hosts.server import TaskServer as Server
from hire.hosts.snapshot import Snapshot
from hire.p4src.tables import Action, Key
from hire.p4src.wire import Op, Packet, Record, Status

if TYPE_CHECKING:
    from hire.hosts.client import Client
    from hire.services.driver import Driver, Layout, MemoryUse, Part, Reading

_OF_DRIVERS = "Driver", "Layout", "MemoryUse", "Part", "Reading"
_LAZY = {"Client": "hire.hosts.client"} | dict.fromkeys(_OF_DRIVERS, "hire.services.driver")
"""Loaded on first use: every server task imports this package, and needs none of these."""

__all__ = [
    "Action",
    "Client",
    "Driver",
    "Key",
    "Layout",
    "MemoryUse",
    "Op",
    "Packet",
    "Part",
    "Reading",
    "Record",
    "Server",
    "Snapshot",
    "Status",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_LAZY[name]}:{name}")
