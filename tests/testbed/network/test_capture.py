import shutil
import subprocess

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap

from hire.p4src.wire import ETHERTYPE_PROBE, INC_PORT, Op, Packet, Status
from hire.testbed.network.capture import Capture

HEADER = Packet(Op.PUT, 7, 9, Status.BUSY, origin=("10.0.0.9", 99), slot=5, stamp=3, payload=b"wide").pack()
FRAMES = [
    (3, "in", bytes(Ether(dst="02:00:00:00:00:01") / IP() / UDP(sport=4000, dport=INC_PORT) / HEADER)),
    (1, "out", bytes(Ether(dst="02:00:00:00:00:01") / IP() / UDP(sport=INC_PORT, dport=4000) / b"odd")),
    (3, "out", bytes(15)),
]


@pytest.fixture
def folder(tmp_path):
    capture = Capture(tmp_path)
    capture("s1", 2, "in", bytes(12) + ETHERTYPE_PROBE)
    for frame in FRAMES:
        capture("s1", *frame)
    capture.close()
    return tmp_path


def test_scapy_reads_each_frames_port_and_direction(folder):
    seen = [(each.sniffed_on, each.direction, bytes(each)) for each in rdpcap(str(folder / "s1.pcap"))]
    assert seen == [(f"port{port}", {"in": 1, "out": 2}[way], frame) for port, way, frame in FRAMES]


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not on PATH")
def test_wireshark_decodes_the_inc_header(folder):
    fields = "frame.interface_name frame.packet_flags_direction inc.origin_ip inc.stamp _ws.col.Info"
    command = ["tshark", "-X", "lua_script:inc.lua", "-r", "s1.pcap", "-Y", "inc.op == PUT", "-T", "fields"]
    command += [f"-e{field}" for field in fields.split()]
    shown = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    port, direction, *decoded = shown.strip().split("\t")
    assert (port, int(direction, 0)) == ("port3", 1)
    assert decoded == ["10.0.0.9", "3", "PUT BUSY instance=7 slot=5"]
