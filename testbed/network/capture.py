"""One pcapng file for each switch, with every frame that enters or leaves it but the controller's probes.

Each port is an interface of the capture, and each frame has its direction.
"""

import struct
import time
from pathlib import Path
from typing import Literal

from hire.common.files import make_private, private_folder, write_private
from hire.p4src.wire import ETHERTYPE_PROBE
from hire.testbed.network.dissector import dissector

Direction = Literal["in", "out"]

DISSECTOR_FILE = "inc.lua"
_SECTION, _INTERFACE, _PACKET = 0x0A0D0D0A, 1, 6
_BYTE_ORDER, _VERSION, _UNKNOWN_LENGTH = 0x1A2B3C4D, (1, 0), -1
_ETHERNET = 1
_INTERFACE_NAME = _PACKET_FLAGS = 2
_FLAGS = {"in": 1, "out": 2}


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % 4)


def _only_option(code: int, value: bytes) -> bytes:
    return struct.pack("<HH", code, len(value)) + _padded(value) + bytes(4)


class _CaptureFile:
    """Is written unbuffered, so that it can be read while the switch runs."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=0)
        make_private(path)  # packets carry their instances' tokens
        self._interfaces: dict[int, int] = {}
        self.close = self._file.close
        self._block(_SECTION, struct.pack("<IHHq", _BYTE_ORDER, *_VERSION, _UNKNOWN_LENGTH))

    def _block(self, kind: int, body: bytes) -> None:
        length = struct.pack("<I", len(body) + 12)
        self._file.write(struct.pack("<I", kind) + length + body + length)

    def add(self, port: int, direction: Direction, frame: bytes) -> None:
        if port not in self._interfaces:
            self._interfaces[port] = len(self._interfaces)
            name = _only_option(_INTERFACE_NAME, f"port{port}".encode())
            self._block(_INTERFACE, struct.pack("<HHI", _ETHERNET, 0, 0) + name)
        microseconds = divmod(time.time_ns() // 1000, 1 << 32)
        head = struct.pack("<5I", self._interfaces[port], *microseconds, len(frame), len(frame))
        flags = _only_option(_PACKET_FLAGS, struct.pack("<I", _FLAGS[direction]))
        self._block(_PACKET, head + _padded(frame) + flags)


class Capture:
    """A `Tap` that writes SWITCH.pcap into a folder, beside Wireshark's dissector for the INC header."""

    def __init__(self, folder: Path) -> None:
        self._folder = private_folder(folder)
        self._files: dict[str, _CaptureFile] = {}
        write_private(folder / DISSECTOR_FILE, dissector())

    def __call__(self, switch: str, port: int, direction: Direction, frame: bytes) -> None:
        if frame[12:14] == ETHERTYPE_PROBE:
            return
        if switch not in self._files:
            self._files[switch] = _CaptureFile(self._folder / f"{switch}.pcap")
        self._files[switch].add(port, direction, frame)

    def close(self) -> None:
        for file in self._files.values():
            file.close()
