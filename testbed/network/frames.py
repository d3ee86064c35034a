"""UDP datagrams as Ethernet frames, for hosts that have no network stack of their own."""

import struct
from typing import NamedTuple

from hire.hosts.transport import TTL
from hire.testbed.network.blueprint import GATEWAY_MAC

_HEADERS = struct.Struct("!6s6sH BBHHHBBH4s4s HHHH")
_IP_WORDS = struct.Struct("!10H")
_GATEWAY = bytes.fromhex(GATEWAY_MAC.replace(":", ""))
_IPV4, _UDP = 0x0800, 17


class Datagram(NamedTuple):
    source_ip: bytes
    source_port: int
    target_ip: bytes
    target_port: int
    payload: bytes


def _ip_checksum(frame: bytes | bytearray) -> int:
    return int(-sum(_IP_WORDS.unpack_from(frame, 14)) % 0xFFFF)


def to_frame(mac: bytes, datagram: Datagram) -> bytes:
    length = 8 + len(datagram.payload)
    ip = (0x45, 0, 20 + length, 0, 0, TTL, _UDP, 0, datagram.source_ip, datagram.target_ip)
    frame = bytearray(
        _HEADERS.pack(_GATEWAY, mac, _IPV4, *ip, datagram.source_port, datagram.target_port, length, 0)
    )
    frame[24:26] = _ip_checksum(frame).to_bytes(2)
    return bytes(frame) + datagram.payload


def from_frame(mac: bytes, frame: bytes) -> Datagram | None:
    """None for a frame that a real host with this MAC address would drop."""
    if len(frame) < _HEADERS.size:
        return None
    to, _, ethertype, _, _, _, _, _, _, protocol, _, source, target, *udp = _HEADERS.unpack_from(frame)
    if (to, ethertype, protocol) != (mac, _IPV4, _UDP) or _ip_checksum(frame):
        return None
    return Datagram(source, udp[0], target, udp[1], frame[_HEADERS.size : _HEADERS.size + udp[2] - 8])
