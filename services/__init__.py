"""What a user's own service is made of. docs/own-service.md walks through one."""

from hire.hosts.client import Client
from hire.hosts.server import Server
from hire.p4src.wire import Op, Packet, Status
from hire.services.driver import Driver, Layout, Part

__all__ = ["Client", "Driver", "Layout", "Op", "Packet", "Part", "Server", "Status"]
