import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from live import EXAMPLES, SWITCHES
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Dot1Q, Ether

import hire
from hire import InputError, TableEntry
from hire.testbed.setups import PRIVATE_NAMESPACES

COPIER = Path(__file__).parent / "copier.p4"
DIAMOND = EXAMPLES / "network/network.yaml"
STAR = {"hosts": ["h1", "h2", "h3"], "switches": ["s1"], "links": [[f"h{i}", f"s1-p{i}"] for i in (1, 2, 3)]}
SETUPS = [
    pytest.param({"switch": switch, "net": net}, id=f"{switch}-{net}", marks=marks)
    for switch, net, marks in [
        ("builtin", "local", ()),
        ("bmv2", "local", pytest.mark.bmv2),
        ("builtin", "mininet", pytest.mark.mininet),
        ("bmv2", "mininet", (pytest.mark.bmv2, pytest.mark.mininet)),
    ]
]


def datagram(ttl):
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    return bytes(ether / IP(src="10.0.0.1", dst="10.0.0.2", ttl=ttl) / UDP(dport=9) / b"hello")


def frame(kind, depth=0):
    return bytes([kind, depth]).ljust(60, b"\xaa")


def to_port(port):
    return [TableEntry("kinds", action="forward", params=[port], is_default=True)]


@pytest.mark.parametrize("setup", SETUPS)
def test_frames_cross_switches_until_a_link_or_a_switch_fails(setup, p4_network):
    net = p4_network(DIAMOND, **setup)
    assert net.hosts["h2"] == ("10.0.0.2", "02:00:00:00:00:02", "s4", 2)
    net.send("h1", datagram(64))
    net.expect("s2-p2", datagram(62))
    net.send(("s3", 1), datagram(9))
    assert sorted(net.collect()) == [("h2", datagram(7)), ("h2", datagram(61))]

    def arrivals():
        net.send("h1", datagram(64))
        return len(net.collect())

    net.set_link("s2", "s4", up=False)
    assert arrivals() == 0
    net.set_link("s2", "s4", up=True)
    net.switch("s2").delete("routes", ["10.0.0.2/32"])
    assert arrivals() == 0
    net.restart("s2")
    assert arrivals() == 1
    net.set_switch("s4", up=False)
    assert arrivals() == 0

    if setup["net"] == "mininet":
        net.set_switch("s4", up=True)
        assert "ttl=61" in net.run("h1", "ping -c1 -W5 h2").output
        listen = "import socket; s = socket.create_server(('', 80)); print('up'); print(s.accept()[1][0])"
        with net.start("h2", ["python", "-uc", listen]) as server:
            server.wait_for("up")
            assert net.run("h1", "exec 3<>/dev/tcp/h2/80; ls /sys/class/net").output.split() == ["eth0", "lo"]
            assert (server.wait(), server.output) == (0, "up\n10.0.0.1\n")
    else:
        with pytest.raises(hire.HireError, match="only under Mininet"):
            net.run("h1", "true")


@pytest.mark.mininet
def test_a_vlan_tag_survives_real_interfaces(p4_network):
    net = p4_network(STAR, COPIER, {"s1": to_port(2)}, net="mininet")
    tagged = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / Dot1Q(vlan=7, type=0x88B5) / bytes(50)
    net.send("h1", tagged)
    assert net.collect() == [("h2", bytes(tagged))]


def entry(kind, action, **params):
    match = {"hdr.front.kind": [kind, 255]}
    return {"table": "kinds", "match": match, "priority": 5, "action_name": action, "action_params": params}


RUNTIME_JSON = {
    "target": "bmv2",
    "p4info": "build/copier.p4.p4info.txtpb",
    "bmv2_json": "build/copier.json",
    "table_entries": [
        entry(1, "flood", group=4),
        entry(2, "mirror", session=9),
        {"table": "kinds", "default_action": True, "action_name": "forward", "action_params": {"port": 2}},
    ],
    "multicast_group_entries": [
        {"multicast_group_id": 4, "replicas": [{"egress_port": port, "instance": 1} for port in (2, 3)]}
    ],
    "clone_session_entries": [{"clone_session_id": 9, "replicas": [{"egress_port": 3, "instance": 1}]}],
}
COMMANDS = """\ufeff// Here the lowest priority wins.\r
table_add kinds forward 0&&&0 => 2 30\r
table_add kinds flood 1&&&0xff => 4 10\r
table_add kinds mirror 0x02&&&255=>9 10  # a copy for h3\r
\r
mc_mgrp_create 4\r
mc_node_create 1 2 3\r
mc_node_associate 4 0\r
mirroring_add 9 3\r
"""


@pytest.mark.parametrize("files", ["tutorials", "p4app"])
def test_other_projects_files_give_tables_groups_and_sessions(files, tmp_path, p4_network):
    for compiled in COPIER.parent.glob("copier.*"):
        shutil.copy(compiled, tmp_path)
    if files == "tutorials":
        (path := tmp_path / "star/topology.json").parent.mkdir()
        path.write_text(json.dumps(STAR | {"switches": {"s1": {"runtime_json": "star/s1.json"}}}))
        (tmp_path / "star/s1.json").write_text(json.dumps(RUNTIME_JSON))
    else:
        hosts = {host: {} for host in STAR["hosts"]}
        star = {
            "hosts": hosts,
            "switches": {"s1": {"cli_input": "s1.txt"}},
            "links": [[h, "s1"] for h in hosts],
        }
        (path := tmp_path / "p4app.json").write_text(json.dumps({"p4_src": "copier.p4", "topology": star}))
        (tmp_path / "s1.txt").write_bytes(COMMANDS.encode())
    net = p4_network(path)
    for kind in (1, 2, 3):
        net.send("h1", frame(kind))
    assert sorted((got[0], host) for host, got in net.collect()) == [
        (1, "h2"),
        (1, "h3"),
        (2, "h3"),
        (3, "h2"),
    ]
    assert net.switch("s1").device_id == (files == "p4app")
    assert p4_network(path, entries={"s1": []}).switch("s1").entries("kinds") == []


def test_each_switch_has_its_own_program_and_port(p4_network):
    programs = {"*": EXAMPLES / "network/router.p4", "s2": COPIER}
    net = p4_network(DIAMOND, programs, {"s2": to_port(2)}, grpc_port=0, device_id=7)
    net.send("h1", datagram(64))
    net.expect("h2", datagram(62))
    assert [switch.device_id for switch in net.switches.values()] == [7, 8, 9, 10]
    host, port = net.switch("s3").address.split(":")
    with socket.create_connection((host, int(port)), 5) as connection:
        assert (host, connection.recv(9)[3]) == ("127.0.0.1", 4)  # HTTP/2's SETTINGS


def test_a_program_sees_the_queue_of_a_slow_link(p4_network):
    slow = STAR | {"links": [["h1", "s1-p1"], ["h2", "s1-p2", 0, "10kbit"], ["h3", "s1-p3"]]}
    net = p4_network(slow, COPIER, {"s1": to_port(2)})
    for _ in range(20):
        net.send("h1", frame(1, depth=255).ljust(1500))
    depths = [got[1] for _, got in [(2, net.expect("s1-p2")) for _ in range(20)]]
    assert depths[0] == 0 < 10 < depths[-1] < 20


def test_a_burst_loses_nothing(p4_network):
    net = p4_network(STAR, COPIER, {"s1": to_port(3)}, tracing=False)
    sent = [frame(1) + i.to_bytes(2) for i in range(500)]
    for each in sent:
        net.send("h1", each)
    assert net.collect() == [("h3", each) for each in sent]


@pytest.mark.parametrize(
    ("topology", "program", "entries", "message"),
    [
        (STAR, {"s9": COPIER}, {}, "unknown switch 's9'"),
        (STAR, None, {"s1": to_port(1)}, "s1 has entries but no program"),
        (STAR, "nowhere.p4", {}, "nowhere.p4: no such file"),
        (STAR, COPIER, {"s1": [TableEntry("kind", [1], "drop")]}, r"entries\['s1'\]: unknown table 'kind'"),
        (
            STAR,
            COPIER,
            {"s1": "register_write r 0 1"},
            "s1.txt:1: the command 'register_write' is not supported",
        ),
        (STAR, COPIER, {"s1": "\nmc_node_associate 1 0"}, "s1.txt:2: no node 0"),
        (STAR | {"links": [["h1", "s1"]]}, COPIER, {}, "host h2 has 0 links"),
        (STAR | {"switches": {"s1": {"cpu_port": 2}}}, COPIER, {}, "port 2 of s1 is its CPU port"),
    ],
)
def test_bad_input_is_named(topology, program, entries, message, tmp_path, p4_network):
    if isinstance(commands := entries.get("s1"), str):
        (tmp_path / "s1.txt").write_text(commands)
        entries = {"s1": tmp_path / "s1.txt"}
    with pytest.raises(InputError, match=message):
        p4_network(topology, program, entries)


def test_hire_net_serves_other_commands_and_leaves_nothing(tmp_path):
    hire_ = [sys.executable, "-c", "from hire.cli.entry import main; main()"]
    net = [*hire_, "net", DIAMOND, "--switch=builtin", "--net=local", "--grpc-port=0", "--"]
    done = subprocess.run([*net, *hire_, "fault", "s1", "s3"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.splitlines()[-1]) == (0, "", "s1 - s3 is down.")
    assert done.stdout.count("127.0.0.1:") == 4
    assert not any(tmp_path.iterdir())


@pytest.mark.mininet
@pytest.mark.parametrize("switch", SWITCHES)
def test_a_mininet_script_with_its_own_controller(switch):
    script = [sys.executable, Path(__file__).with_name("own_script.py"), switch, EXAMPLES / "network"]
    done = subprocess.run([*PRIVATE_NAMESPACES, *script], capture_output=True, text=True, timeout=120)
    assert "loss: 0.0\npacket-in: to-cpu\n\nthe machine keeps: unreachable default" in done.stdout, (
        done.stderr
    )
    assert "spine has no use for thrift_port" in done.stderr
