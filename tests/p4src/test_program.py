import re

import pytest
from own_service import COMPILED
from scapy.layers.inet import IP, UDP

from hire.controlplane.lifecycle.catalogue import installed
from hire.controlplane.lifecycle.wiring import FATES
from hire.controlplane.p4runtime.codec import codec_for
from hire.controlplane.p4runtime.entries import Admit
from hire.layers import Inc
from hire.p4src.program import SIZES, SOURCES, Program, compile_program
from hire.p4src.wire import INC_PORT, Op, Packet
from hire.p4src.wire_p4 import wire_p4
from hire.topologies.machines import SwitchType


def constants(file, prefix):
    return {
        name: int(value)
        for name, value in re.findall(rf"{prefix}(\w+) = (\d+);", (SOURCES / file).read_text())
    }


@pytest.mark.parametrize("program", [Program(), Program(COMPILED)], ids=["resident", "example"])
def test_the_compiled_program_is_that_of_the_sources(program):
    assert program.is_current, "the P4 has changed: run make p4"
    assert not re.search(r'"/\w', program.json.read_text() + program.p4info.read_text())


@pytest.mark.p4c
def test_p4c_makes_the_committed_files(tmp_path):
    fresh = compile_program(tmp_path)
    assert fresh.p4info.read_text() == Program().p4info.read_text()
    assert fresh.json.read_text() == Program().json.read_text()


def test_python_and_p4_agree_on_every_number():
    assert (SOURCES / "wire.p4").read_text() == wire_p4(), "wire.py has changed: run make p4"
    assert constants("services.p4", " SERVICE_") == {
        name.upper(): d.number for name, d in installed().items()
    }
    assert sorted(constants("service.p4", "const bit<8> ").values()) == list(range(len(FATES)))
    admit = next(
        a for a in codec_for(Program().p4info.read_text()).p4info.actions if a.preamble.alias == "admit"
    )
    assert tuple(parameter.name for parameter in admit.params) == Admit._fields


def test_tables_hold_whatever_the_default_switch_type_admits():
    sizes = {name: table.size for name, table in codec_for(Program().p4info.read_text()).tables.items()}
    kind = SwitchType()
    each = {
        "admission": 1,
        "shares": 1,
        "passes": 2,
        "fates": len(FATES),
        "peers": 63,
        "members": 32,
        "pins": 32,
    }
    assert all(sizes[table] >= kind.max_instances * entries for table, entries in each.items())
    assert sizes["pages"] == SIZES["MAX_PAGES"] >= kind.sram // kind.page_size
    assert sizes["contexts"] >= sum(len(driver.ops) for driver in installed().values())


@pytest.mark.parametrize(("given", "length"), [(0, 0), (1, 128), (128, 128), (129, 1024), (1024, 1024)])
def test_scapy_reads_what_end_hosts_send(given, length):
    header = Packet(Op.PUT, 7, 2**63, 1, 2, 3, 4, ("10.0.0.9", 5), 6, 8, 9, 10, 11, b"k" * 16, b"v" * 16)
    sent = header._replace(payload=b"p" * given)
    seen = IP(bytes(IP() / UDP(sport=INC_PORT, dport=40000) / sent.pack()))[Inc]
    assert (seen.origin_ip, seen.origin_port) == sent.origin
    fields = {name: value for name, value in sent._asdict().items() if name not in ("origin", "payload")}
    assert all(seen.getfieldval(name) == value for name, value in fields.items())
    assert Packet.unpack(bytes(seen)) == header._replace(payload=b"p" * given + bytes(length - given))


def test_a_payload_has_one_of_three_lengths():
    assert Packet.unpack(Packet(Op.PUT).pack() + bytes(127)) is None
    with pytest.raises(ValueError, match="at most 1024 bytes, not 1025"):
        Packet(Op.PUT, payload=bytes(1025)).pack()
