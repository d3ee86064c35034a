import networkx as nx
import numpy as np
import pytest
from live import SMALL_SWITCH

from hire.common.errors import HireWarning, InputError
from hire.scheduler.requests.compstore import load_compstore
from hire.topologies.loader import READY, as_document, build
from hire.topologies.speeds import Shaping

STORE = load_compstore()
SPECS = ["fat-tree:2", "fat-tree:6", "leaf-spine:3,2,4", "single", "triangle", "mixed"]
TWO = "switches: {a: , b: }\nservers: [h1]\nlinks:\n  - [h1, a]\n"


@pytest.mark.parametrize(
    ("spec", "tiers", "servers"),
    [
        ("fat-tree:4", [4, 8, 8], 16),
        ("Fat_Tree:26", [169, 338, 338], 4394),
        ("leaf-spine:3, 2, 4", [2, 0, 3], 12),
    ],
)
def test_families_have_their_sizes(spec, tiers, servers):
    topology = STORE.topology(spec)
    assert [(topology.tiers == tier).sum() for tier in range(3)] == tiers
    assert len(topology.servers) == servers


def test_every_ready_file_loads():
    assert {name: len(STORE.topology(name).switches) for name in READY} == {
        "mixed": 5,
        "paper": 845,
        "single": 1,
        "triangle": 3,
    }


@pytest.mark.parametrize("spec", SPECS)
def test_routes_are_shortest_paths(spec):
    topology = STORE.topology(spec)
    graph = nx.Graph(topology.links)
    graph.add_nodes_from(range(len(topology.switches)))
    for source, lengths in nx.all_pairs_shortest_path_length(graph):
        for target, length in lengths.items():
            at = source
            for _ in range(length):
                at, last = topology.next_hop(at, target, spread=source + target), at
                assert graph.has_edge(at, last)
            assert (at, topology.distances[source, target]) == (target, length)


def test_routes_use_every_core():
    topology = STORE.topology("fat-tree:4")
    rack = topology.servers[0].switch
    cores = {
        topology.next_hop(topology.next_hop(rack, server.switch, i), server.switch, i)
        for i, server in enumerate(topology.servers)
        if topology.distances[rack, server.switch] == 4
    }
    assert cores == {0, 1, 2, 3}


def test_two_random_depends_only_on_the_seed():
    def draw(seed):
        return [
            s.type.services
            for s in STORE.topology("fat-tree:4").with_setup("random2", list(STORE.services), seed).switches
        ]

    assert draw(1) == draw(1) != draw(2)
    assert {len(services) for services in draw(1)} == {2}


def test_the_paper_preset_has_the_published_figures():
    topology = STORE.topology("fat-tree:2", "paper")
    assert (topology.servers[0].type.cpu, topology.switches[0].type.recirculation) == (432_000, 10_000)


@pytest.mark.parametrize("spec", SPECS)
def test_a_topology_survives_being_written_out(spec):
    topology = STORE.topology(spec).with_setup("random2", list(STORE.services), 0)
    again = build(as_document(topology), STORE.services, {})
    assert (again.switches, again.servers, again.links) == (
        topology.switches,
        topology.servers,
        topology.links,
    )


def test_a_switch_takes_the_type_that_its_file_defines():
    (switch,) = STORE.topology(SMALL_SWITCH).switches
    assert (switch.type.rmt_stages, switch.type.services) == (12, {"netcache", "sharp"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("fat-tree: 5", r":1: fat-tree: .*even k"),
        ("fat-tree: 4000", "more than the limit"),
        (TWO, r":1: switches.a: the topology is disconnected"),
        (TWO + "  - [a, bb]", r":5: links\[1\]: unknown machine 'bb'; did you mean 'b'"),
        (TWO + "  - [a, h1]", "h1 and a are already linked"),
        (TWO + "  - [a, b]\n  - [b, a]", "already linked"),
        (TWO + "  - [a]", "a pair of names"),
        (TWO + "fat-tree: 4", "give one of"),
        ("switches: {a: }\nservers: [h1, h2]\nlinks: [[h1, a]]", "server h2 has no link"),
        ("fat-tree: 4\nswitch-type: smal\nswitch-types: {small: {}}", r":2: .*did you mean 'small'"),
        ("fat-tree: 4\nswitch-types:\n  t: {services: [netcash]}", r":3: .*did you mean 'netcache'"),
        (TWO + "  - [a, b, 5Mbit]", r":5: .*such as .*bandwidth: 5Mbit"),
        (TWO + "  - [a, b, {bw: 5Mbit}]", r":5: links\[1\].bw: unknown key"),
        (TWO + "  - [a, b, delay: 1ms, delay: 2ms]", "given twice"),
        ("fat-tree: 4\nbandwidth: 5", ":2: bandwidth: .*with a unit"),
        ("fat-tree: 4\nbandwidth: 5MB/s", "bytes or bits"),
        ("fat-tree: 4\nhost-links: {bandwidth: 0}", "more than 0"),
        ("fat-tree: 4\ndelay: 5", "with a unit"),
        ("fat-tree: 4\noversubscription: 4", ":2: .*needs a bandwidth"),
        ("fat-tree: 4\noversubscription: 4:0", "not a ratio"),
        ("fat-tree: 4\nlinks: [[h1, tor2, delay: 1ms]]", "no link between h1 and tor2"),
        ("fat-tree: 4\nlinks: [[h1, tor1]]", "only sets speeds"),
        ("fat-tree: 4\nversion: 2", "version"),
        ("fat-tree: 4\nserver-types: {big: {}, Big: {}}", "server-types.Big: this key is given twice"),
        ("fat-tree: 4\nserver: {resources: {SSD: 1, ssd: 2}}", "resources.ssd: this key is given twice"),
        ("fat-tree: 4\nserver: {resources: {GPUs: 8}}", "gpu has a key of its own"),
        ("version: 1\nserver:\n\tcpu: 4", ":3: .*indented with a tab"),
        ("version:\xa01\nfat-tree: 4", ":1: .*no-break space"),
    ],
)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, content, message):
    (tmp_path / "t.yaml").write_text(content, "utf-8")
    with pytest.raises(InputError, match=message):
        STORE.topology(tmp_path / "t.yaml")


def test_switches_may_be_a_list_of_names():
    links = [["h1", "s1"], ["h2", "s2"], ["s1", "s2"]]
    listed, mapped = (
        build({"switches": switches, "servers": ["h1", "h2"], "links": links}, (), {})
        for switches in (["s1", "s2"], {"s1": {}, "s2": {}})
    )
    assert as_document(listed) == as_document(mapped)


@pytest.mark.parametrize("machine", ["server", "switch"])
def test_types_that_no_machine_has_get_a_warning(machine):
    with pytest.warns(HireWarning, match=f"add `{machine}-type: big`"):
        build({"fat-tree": 2, f"{machine}-types": {"big": {}}}, (), {})


def megabits(topology):
    return {
        "-".join(ends): bits / 1e6
        for ends, bits in zip(topology.link_names, topology.bandwidths, strict=True)
    }


@pytest.mark.parametrize(
    ("spec", "ratio", "expected"),
    [
        ("leaf-spine:4,2,4", None, {"h1-leaf1": 6, "spine2-leaf3": 6}),
        ("leaf-spine:4,2,4", 4, {"h1-leaf1": 6, "spine2-leaf3": 3}),
        ("leaf-spine:4,3,4", "4:1", {"spine2-leaf3": 2}),
        ("leaf-spine:2,1,4", 1, {"spine1-leaf1": 24}),
        ("fat-tree:4", "3:2", {"h16-tor8": 6, "agg1-tor1": 4, "core1-agg1": 4}),
        ("triangle", 2, {"s1-s2": 3, "s3-s1": 3}),
    ],
)
def test_oversubscription_is_downlinks_over_uplinks(spec, ratio, expected):
    topology = STORE.topology(spec).shaped(Shaping.from_flags("6Mbit", ratio))
    assert expected.items() <= megabits(topology).items()


def test_a_links_own_speed_comes_before_flags_and_flags_before_defaults():
    own = [["leaf1", "spine1", {"bandwidth": "1 Mbps"}, {"delay": "0"}]]
    file = {"leaf-spine": "2,1,1", "Bandwidth": "20Mbit", "delay": "2ms", "links": own}
    topology = build(file | {"host_links": {"bandwidth": "5Mbit/s", "delay": "50us"}}, (), {})
    for each in (topology, build(as_document(topology), (), {})):
        assert megabits(each) == {"spine1-leaf1": 1, "spine1-leaf2": 20, "h1-leaf1": 5, "h2-leaf2": 5}
        assert each.delays.tolist() == [0, 0.002, 0.00005, 0.00005]
    flagged = topology.shaped(Shaping.from_flags("8Mbit", 4))
    assert list(megabits(flagged).values()) == [1, 2, 8, 8]
    assert flagged.delays.tolist() == topology.delays.tolist()


def test_links_have_no_limit_by_default():
    topology = STORE.topology("triangle").shaped(Shaping())
    assert (topology.bandwidths.tolist(), topology.delays.tolist()) == ([np.inf] * 9, [0] * 9)


def test_oversubscription_without_uplinks_gets_a_warning():
    with pytest.warns(HireWarning, match="no effect"):
        STORE.topology("single").shaped(Shaping.from_flags("1Mbit", 4))


def line(length, gap=None):
    names = [f"s{i}" for i in range(length)]
    links = [[names[i - 1], names[i]] for i in range(1, length) if i != gap]
    return build({"switches": names, "servers": ["h"], "links": [["h", names[-1]], *links]}, (), {})


@pytest.mark.parametrize("length", [1, 7, 8, 9, 3000])
def test_distances_along_a_line(length):
    places = np.arange(length)
    assert np.array_equal(line(length).distances, abs(places[:, None] - places))


def test_a_long_line_with_a_gap_is_disconnected():
    with pytest.raises(InputError, match="no path joins s20 and s0"):
        line(30, gap=20)
