"""One pcap file for each switch, with every frame that enters or leaves it but the controller's probes."""

from pathlib import Path

from scapy.utils import RawPcapWriter

from hire.common.files import make_private, private_folder
from hire.p4src.wire import ETHERTYPE_PROBE

ETHERNET = 1


class Capture:
    """A `Tap` that writes pcap files into a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = private_folder(folder)
        self._writers: dict[str, RawPcapWriter] = {}

    def __call__(self, switch: str, frame: bytes) -> None:
        if frame[12:14] == ETHERTYPE_PROBE:
            return
        if switch not in self._writers:
            path = self._folder / f"{switch}.pcap"
            self._writers[switch] = RawPcapWriter(str(path), linktype=ETHERNET, sync=True)
            # Packets carry their instances' tokens.
            make_private(path)
        self._writers[switch].write(frame)
