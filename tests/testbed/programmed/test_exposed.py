import socket
import struct
from pathlib import Path

import pytest

from hire import BareSwitch, HireError
from hire.testbed.switches.compiler import program_files
from hire.testbed.switches.options import P4Program, SwitchOptions
from hire.testbed.switches.worker import shared_worker


def exposed(interfaces, ptf_socket):
    program = P4Program.read(*program_files(Path(__file__).with_name("copier.p4")))
    arguments = "builtin", SwitchOptions(), program, interfaces, ptf_socket
    return shared_worker().open("hire.testbed.programmed.exposed:exposed", *arguments)


def message(kind, port, frame):
    return struct.pack("!BQ", 1, 12 + len(frame)) + struct.pack("<iii", kind, port, len(frame)) + frame


def test_ptfs_socket_carries_frames_both_ways(tmp_path):
    path, greeting, add_port = tmp_path / "ptf", b"\0SP\0\0\x10\0\0", message(0, 1, b"")
    with exposed({}, path) as remote, socket.socket(socket.AF_UNIX) as tester:
        BareSwitch(remote).set_default("kinds", "forward", [7])
        tester.connect(str(path))
        tester.settimeout(10)
        tester.sendall(greeting + add_port + message(3, 1, b"a frame"))
        expected = greeting + message(4, 7, b"a frame")
        with tester.makefile("rb") as replies:
            assert replies.read(len(expected)) == expected
    assert not path.exists()


def test_a_file_at_the_sockets_path_is_kept(tmp_path):
    (path := tmp_path / "notes").write_text("mine")
    with pytest.raises(HireError, match="is not a socket"), exposed({}, path):
        pass
    assert path.read_text() == "mine"
