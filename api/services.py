"""What a user's own service is made of. docs/own-service.md walks through one."""

from hire.controlplane.drivers.base import Driver, Layout, Part
from hire.p4src.wire import Op, Packet, Status
from hire.testbed.endhost.client import Client
from hire.testbed.endhost.server import Server

__all__ = ["Client", "Driver", "Layout", "Op", "Packet", "Part", "Server", "Status"]
