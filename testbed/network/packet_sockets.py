"""Whole frames to and from Linux interfaces."""

import asyncio
import socket
import struct
from collections.abc import Callable

from hire.testbed.network.fabric import FRAMES_A_TURN
from hire.testbed.switches.bmv2_ports import FORCE_SEND_BUFFER, UNLIMITED_BYTES

ALL_PROTOCOLS = 0x0003
FORCE_RECEIVE_BUFFER = 33
SOL_PACKET, PACKET_STATISTICS, PACKET_AUXDATA, PACKET_QDISC_BYPASS = 263, 6, 8, 20
RECEIVE_BUFFER_BYTES = 2 << 20
"""A few thousand frames, which the built-in switches work off within a second of a flood's end."""
_AUXDATA = struct.Struct("=16xHH")
"""Of `struct tpacket_auxdata`: the TCI and the TPID of a VLAN tag, which the kernel takes out of a frame."""
_AUXDATA_SPACE = socket.CMSG_SPACE(_AUXDATA.size)

Heard = Callable[[str, bool, bytes], None]
"""Takes an interface's name, whether the frame was leaving it, and the frame."""


def packet_socket(heard: Heard, interface: str | None = None) -> socket.socket:
    """For one interface of this thread's namespace, or for all. It does not hear what it sends itself."""
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0 if interface else socket.htons(ALL_PROTOCOLS))
    wire.setsockopt(socket.SOL_SOCKET, FORCE_RECEIVE_BUFFER, RECEIVE_BUFFER_BYTES)
    wire.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    if interface:
        wire.bind((interface, ALL_PROTOCOLS))
    else:
        wire.setsockopt(socket.SOL_SOCKET, FORCE_SEND_BUFFER, UNLIMITED_BYTES)
    wire.setblocking(False)
    asyncio.get_running_loop().add_reader(wire, _read_frames, wire, heard)
    return wire


def _read_frames(wire: socket.socket, heard: Heard) -> None:
    for _ in range(FRAMES_A_TURN):
        try:
            frame, ((_, _, auxdata),), _, (interface, _, direction, *_) = wire.recvmsg(65535, _AUXDATA_SPACE)
        except OSError:  # there is no more, or the interface is down
            return
        tci, tpid = _AUXDATA.unpack(auxdata)
        if tpid:
            frame = frame[:12] + struct.pack("!HH", tpid, tci) + frame[12:]
        heard(interface, direction == socket.PACKET_OUTGOING, frame)


def dropped_by(wire: socket.socket) -> int:
    """The frames that it has had no room for since the last call."""
    return int(struct.unpack("II", wire.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[1])


def send_unseen(interface: str, frame: bytes) -> None:
    """Past the interface's queue, its filters and whoever listens there, such as BMv2."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.setsockopt(SOL_PACKET, PACKET_QDISC_BYPASS, 1)
        wire.sendto(frame, (interface, 0))
