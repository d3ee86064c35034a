"""Room in the packet sockets of BMv2's ports, for which it has no setting of its own."""

import array
import ctypes
import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

FORCE_SEND_BUFFER = 32
UNLIMITED_BYTES = 1 << 29
"""For a switch's send buffer, to which a frame counts while it waits at a link. Those queues are bounded."""
_SIOCETHTOOL = 0x8946
_SET_OFFLOAD = {"tso": 0x1F, "gso": 0x24, "gro": 0x2C}
_PIDFD_GETFD = 438


def turn_off_offloads(interface: str) -> None:
    """Before BMv2 opens it. With any, libpcap expects frames of 64 kB, and its ring holds 32, not 1,300."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        for command in _SET_OFFLOAD.values():
            value = array.array("I", [command, 0])
            # Some kinds of interface have no such offload.
            with suppress(OSError):
                fcntl.ioctl(
                    control, _SIOCETHTOOL, struct.pack("16sP16x", interface.encode(), value.buffer_info()[0])
                )


def lift_send_buffers(pid: int) -> None:
    """BMv2 sends for all ports in one thread, which would block once some 90 frames wait at any one link.

    Before Linux 5.6, which lets a parent reach a child's sockets, it stays so.
    """
    libc = ctypes.CDLL(None)
    with suppress(OSError), os.fdopen(os.pidfd_open(pid)) as process:
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if (
                link.is_socket()
                and (copy := libc.syscall(_PIDFD_GETFD, process.fileno(), int(link.name), 0)) >= 0
            ):
                with socket.socket(fileno=copy) as port:
                    if port.family == socket.AF_PACKET:
                        port.setsockopt(socket.SOL_SOCKET, FORCE_SEND_BUFFER, UNLIMITED_BYTES)
