import json
import warnings

import networkx as nx
import pytest

from hire.common.errors import InputError, InputWarning
from hire.scheduler.requests.compstore import load_compstore
from hire.topologies.formats.wiring import Wiring
from hire.topologies.loader import read

STORE = load_compstore()
EXERCISE = {
    "hosts": {"h1": {"ip": "10.0.1.1/24", "mac": "08:00:00:00:01:0A", "commands": ["true"]}, "h2": {}},
    "switches": {"s10": {"runtime_json": "pod/s10.json", "cpu_port": "510"}, "s2": {}},
    "links": [["h1", "s10-p1"], ["s2-p1", "h2"], ["s10-p7", "s2", "2", 0.5]],
}
APP = {
    "p4_src": "a.p4",
    "cli": True,
    "pcap_dump": False,
    "exec_scripts": [{"cmd": "python controller.py"}],
    "topology": {
        "default": {"bw": 10},
        "hosts": {"h7": {}, "web": {}},
        "switches": {"s2": {"p4_src": "b.p4"}, "s1": {"cli_input": "s1.txt"}},
        "links": [["s1", "s2", {"port2": 1, "delay": "3ms", "loss": 5}], ["s2", "web"], ["h7", "s2"]],
    },
}


def written(tmp_path, name, content):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=1)).encode())
    return path


def links_of(path):
    with warnings.catch_warnings(action="ignore"):
        topology = STORE.topology(path)
    return {
        tuple(sorted(ends)): (bandwidth, delay)
        for ends, bandwidth, delay in zip(
            topology.link_names, topology.bandwidths, topology.delays, strict=True
        )
    }


def test_an_exercise_keeps_its_ports_and_finds_its_files_from_where_make_runs(tmp_path):
    written(tmp_path, "pod/s10.json", "{}")
    wiring = read(path := written(tmp_path, "pod/topology.json", EXERCISE), (), {})
    assert list(wiring.ports().items()) == [("s2", {"h2": 1, "s10": 2}), ("s10", {"h1": 1, "s2": 7})]
    assert wiring.switches["s10"].entries == (tmp_path / "pod/s10.json",)
    assert (wiring.switches["s10"].cpu_port, wiring.hosts["h1"].mac) == (510, "08:00:00:00:01:0a")
    assert links_of(path)["s10", "s2"] == (500_000, 0.002)
    with pytest.warns(InputWarning, match="not: programs and entries, ports, addresses, host commands"):
        STORE.topology(path)


@pytest.mark.parametrize(
    ("strategy", "h7", "web", "gateway", "gateway_mac"),
    [
        ("l2", "10.0.0.7/16", "10.0.0.1/16", "None", None),
        ("mixed", "10.0.2.7/24", "10.0.2.1/24", "10.0.2.254", "00:01:0a:00:02:07"),
        ("L3", "10.2.7.2/24", "10.2.1.2/24", "10.2.7.1", "00:01:0a:02:07:02"),
    ],
)
def test_a_p4app_gets_the_addresses_of_its_strategy(tmp_path, strategy, h7, web, gateway, gateway_mac):
    app = APP | {"topology": APP["topology"] | {"assignment_strategy": strategy}}
    wiring = read(path := written(tmp_path, "p4app.json", app), (), {})
    host = wiring.hosts["h7"]
    assert (str(host.ip), str(wiring.hosts["web"].ip)) == (h7, web)
    assert (str(host.gateway), host.gateway_mac, host.mac) == (
        gateway,
        gateway_mac,
        (bytes(2) + host.ip.ip.packed).hex(":"),
    )
    assert wiring.ports()["s2"] == {"s1": 1, "h7": 2, "web": 3}
    assert [switch.program.name for switch in wiring.switches.values()] == ["a.p4", "b.p4"]
    assert wiring.unsupported == ["exec_scripts", "loss"]
    assert links_of(path)["s1", "s2"] == (10e6, 0.003)


@pytest.mark.parametrize(
    ("name", "write"),
    [("a.graphml", nx.write_graphml), ("a.GML", nx.write_gml), ("a.edgelist", nx.write_edgelist)],
)
def test_what_networkx_writes_is_read(tmp_path, name, write):
    write(nx.Graph([("h1", "a"), ("a", "b", {"bw": 2.5, "delay": "1ms"}), ("b", "h2")]), tmp_path / name)
    plain = (float("inf"), 0)
    assert links_of(tmp_path / name) == {("a", "h1"): plain, ("a", "b"): (2.5e6, 0.001), ("b", "h2"): plain}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "# two racks\n\nh1 a\na\tb delay=2ms\nb h2\n"),
        ("a.csv", "delay;;from;to\n;;h1;a\n2.0E+00;;a;b\n;;b;h2\n"),
        ("a.csv", '\ufeffSource,Target,Bandwidth,Delay\r\nh1,a,,\r\n"a","b",,2\r\nb,h2,,\r\n,,,\r\n'),
    ],
)
def test_edge_lists_as_people_save_them(tmp_path, name, text):
    links = links_of(written(tmp_path, name, text))
    assert (len(links), links["a", "b"]) == (3, (float("inf"), 0.002))


def test_a_map_of_cities_gets_a_host_in_each(tmp_path):
    nodes = "".join(
        f'node [ id {i} label "{n}" Latitude 1.5 ] ' for i, n in enumerate(["New York", "X", "X"])
    )
    edges = "".join(f"edge [ source {a} target {b} LinkSpeedRaw 1.0E9 ] " for a, b in ("01", "01", "12"))
    with pytest.warns(InputWarning, match="Latitude, 1 of the edges"):
        topology = STORE.topology(written(tmp_path, "zoo.gml", f"graph [ {nodes}{edges}]"))
    assert [topology.switches[server.switch].name for server in topology.servers] == [
        "New_York",
        "X_1",
        "X_2",
    ]
    assert topology.bandwidths[:2].tolist() == [1e9, 1e9]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "t.json",
            EXERCISE | {"links": [["h1", "s2-p1"], ["h2", "s2-p1"]]},
            r":\d+: links\[1\]: port 1 of s2",
        ),
        ("t.json", EXERCISE | {"links": [["h1", "s3-p1"]]}, "unknown machine 's3'"),
        ("t.json", EXERCISE | {"links": [["s2", "s10"], ["s10", "s2"]]}, "parallel links are not supported"),
        ("t.json", EXERCISE | {"links": [["h1", "s2", "soon"]]}, "'soon' is not a delay"),
        ("t.json", EXERCISE | {"hosts": {"h1": {"ip": "10.0.1"}}}, "hosts.h1.ip: '10.0.1' is not an IPv4"),
        ("t.json", {"topology": APP["topology"] | {"routers": {"r1": {}}}}, "FRR routers are not supported"),
        ("t.gml", "graph [ node [", "not valid GML"),
        ("t.graphml", "<graphml", "not valid GraphML"),
        ("t.edges", "a b\nc\n", "line 2 should be two names"),
        ("t.edges", "a b\nc d\n", "disconnected"),
        ("t.csv", "source;target;bw\na;b;2,5\n", "'2,5' is not a bandwidth"),
        ("t.csv", "source,target,bw\na,b,1\nTotal,,1\n", "line 3 should have a source and a target"),
        ("t.edges", "", "no nodes"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        STORE.topology(written(tmp_path, name, content))


def test_our_own_topologies_have_their_servers_on_the_first_ports():
    ports = Wiring.of(STORE.topology("leaf-spine:2,2,1")).ports()
    assert (ports["leaf2"], ports["spine1"]) == (
        {"h2": 1, "spine1": 2, "spine2": 3},
        {"leaf1": 1, "leaf2": 2},
    )
