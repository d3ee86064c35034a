"""Each of a driver's hooks, through services that are installed as a user's are."""

import json
import sys

import pytest
import yaml
from live import ROOT, eventually, one
from own_service import COMPILED, EXAMPLE
from rig import Sent

import hire
from hire.controlplane.lifecycle.catalogue import installed
from hire.controlplane.lifecycle.instances import Endpoint, Instance
from hire.controlplane.lifecycle.wiring import Wiring
from hire.controlplane.network.description import Network
from hire.hosts.directory import Directory
from hire.hosts.names import client_class, named_class
from hire.hosts.snapshot import Snapshot
from hire.p4src.wire import Op, Packet
from hire.scheduler.requests.compstore import load_compstore
from hire.services.balancing.driver import R2p2
from hire.testbed.network.blueprint import BINDINGS_FOLDER, describe

HOOKED = ("Pinning", "Raising", "Trespassing", "Misspelling", "Unmirrored", "Mirrored", "Picky")
HOOKED += ("Unsaved", "Undeclared")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    points = [
        "tickets = tickets:TicketDriver",
        *(f"{name.lower()} = hooked_services:{name}" for name in HOOKED),
    ]
    (site / "hooked-1.dist-info").mkdir()
    (site / "hooked-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: hooked\nVersion: 1\n")
    (site / "hooked-1.dist-info/entry_points.txt").write_text("\n".join(["[hire.services]", *points]))
    store = yaml.safe_load((EXAMPLE / "compstore.yaml").read_text())
    for name in map(str.lower, HOOKED):
        store["templates"][name] = {"implementations": [name]}
        store["services"][name] = {"sram": "250kB", "rmt-stages": 1}
    store["templates"]["either"] = {"implementations": ["tickets", "undeclared"]}
    (site / "compstore.json").write_text(json.dumps(store))
    options = {"compstore": site / "compstore.json", "program": COMPILED, "switch": "builtin", "net": "local"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{site}:{EXAMPLE}:{ROOT / 'tests/support'}")
        patch.syspath_prepend(EXAMPLE)
        with hire.live_cluster("leaf-spine:1,1,2", **options) as cluster:
            yield cluster
    for module in ("tickets", "hooked_services"):
        sys.modules.pop(module, None)


def make_hot(cluster, service):
    """Runs the service, and misses one key until the switch must have reported it. Returns the switch."""
    (switch,) = cluster.submit(one(service, service, [service]))["composites"]["x"]["switches"]
    with cluster.open(f"{service}/x") as cache:
        cache.put("key", "value")
        for step in range(2000):
            cache.get(f"cold{step % 500}")
        assert cache.get("key") == b"value"
    return switch


def pinned(cluster, switch):
    return {entry["arguments"][0] for entry in cluster.entries(switch)["actual"] if entry["table"] == "pins"}


def test_entries_made_from_digests_outlive_the_controller_and_leave_with_the_instance(cluster):
    switch = make_hot(cluster, "pinning")
    eventually(lambda: pinned(cluster, switch) == {77})
    cluster.kill_controller()
    cluster.start_controller()
    assert pinned(cluster, switch) == {77}
    cluster.cancel("pinning")
    assert pinned(cluster, switch) == set()


@pytest.mark.parametrize("service", ["raising", "trespassing", "misspelling"])
def test_a_faulty_digest_hook_is_logged_and_changes_nothing(cluster, service):
    switch = make_hot(cluster, service)
    eventually(lambda: f"{service}/x" in cluster.state.log.read_text())
    assert pinned(cluster, switch) == set()
    assert cluster.request(service)["live"]
    cluster.cancel(service)


def test_state_moves_to_another_switch_then_to_a_server_and_up_again_when_there_is_room(cluster):
    flavors = {"tickets": {"step": 10}, "server": {"containers": 1}}
    places = cluster.submit(one("queue", "sequencer", flavors))["composites"]["x"]["switches"]

    def drain_and_wait():
        cluster.drain(places[-1])
        eventually(
            lambda: (
                (now := cluster.request("queue"))["live"]
                and places[-1] not in now["composites"]["x"]["switches"]
            )
        )
        places.extend(cluster.request("queue")["composites"]["x"]["switches"])

    with cluster.open("queue/x") as numbers:
        assert [numbers.take(), numbers.take(), numbers.take(5)] == [10, 20, 10]
        drain_and_wait()
        assert [numbers.take(), numbers.take(5), numbers.implementation] == [30, 20, "tickets"]
        drain_and_wait()
        assert [numbers.take(), numbers.take(5), numbers.implementation] == [31, 21, "server"]
        for switch in places:
            cluster.drain(switch, False)
        eventually(lambda: cluster.request("queue", wait=30)["moves"])
        cluster.status(wait=60)
        assert [numbers.take(), numbers.take(5), numbers.implementation] == [41, 31, "tickets"]
    assert not cluster.request("queue")["composites"]["x"]["state_lost"]
    cluster.cancel("queue")


@pytest.mark.parametrize(("service", "lost"), [("mirrored", False), ("unmirrored", True)])
def test_the_quorum_says_whether_a_dead_task_loses_data_and_the_others_hand_theirs_on(cluster, service, lost):
    cluster.submit(one(service, service, {"server": {"containers": 2}}))
    with cluster.open(f"{service}/x") as numbers:
        assert [numbers.take(), numbers.take()] == [1, 2]
        first = numbers.binding.instance
        cluster.testbed.ask("stop", task=f"{first}.0")
        eventually(lambda: instance_of(cluster, service) != first)
        assert numbers.take() == 3
    assert cluster.request(service)["composites"]["x"]["state_lost"] == lost
    cluster.cancel(service)


def move_off_its_switch(cluster, name):
    """Returns the composite's status afterwards."""
    before, first = cluster.request(name)["composites"]["x"], instance_of(cluster, name)
    assert not before["state_lost"]
    cluster.drain(before["switches"][0])
    eventually(lambda: instance_of(cluster, name) != first and cluster.request(name)["live"])
    after = cluster.request(name)["composites"]["x"]
    cluster.cancel(name)
    cluster.drain(before["switches"][0], False)
    return after


@pytest.mark.parametrize(
    ("template", "service", "lost"),
    [("undeclared", "undeclared", True), ("aggregator", "sharp", False), ("load-balancer", "r2p2", False)],
)
def test_a_move_loses_state_unless_the_driver_carries_it_or_says_it_has_none(
    cluster, template, service, lost
):
    cluster.submit(one("moving", template, {service: {"switches": 1}}))
    assert move_off_its_switch(cluster, "moving")["state_lost"] == lost


def test_a_service_that_says_nothing_of_its_data_waits_for_a_silent_switch(cluster):
    cluster.submit(one("silent", "undeclared", {"undeclared": {"switches": 1, "locality": "core"}}))
    first = instance_of(cluster, "silent")
    cluster.testbed.pause_switch("spine1", True)
    eventually(lambda: (cluster.request("silent")["composites"]["x"]["unavailable"] or {}).get("gives_up_at"))
    cluster.testbed.pause_switch("spine1", False)
    eventually(lambda: cluster.request("silent")["live"])
    assert instance_of(cluster, "silent") == first
    cluster.cancel("silent")


def test_data_that_the_next_flavor_cannot_take_is_shown_as_lost(cluster):
    cluster.drain("leaf1")
    flavors = {"tickets": {"locality": "core"}, "undeclared": {"locality": "tor"}}
    cluster.submit(one("moving", "either", flavors))
    cluster.drain("leaf1", False)
    with cluster.open("moving/x") as numbers:
        numbers.take()
    after = move_off_its_switch(cluster, "moving")
    assert (after["implementation"], after["state_lost"]) == ("undeclared", True)


def test_a_server_that_saves_nothing_loses_its_state_though_it_lives(cluster):
    cluster.submit(one("unsaved", "unsaved", {"server": {"containers": 2}}))
    first = instance_of(cluster, "unsaved")
    cluster.testbed.ask("stop", task=f"{first}.1")
    eventually(lambda: instance_of(cluster, "unsaved") != first)
    assert cluster.request("unsaved")["composites"]["x"]["state_lost"]
    cluster.cancel("unsaved")


def instance_of(cluster, name):
    return Directory(cluster.testbed.folder / BINDINGS_FOLDER).find(f"{name}/x").instance


def test_parameters_that_a_driver_refuses_reject_its_server_flavor_too(cluster):
    cluster.submit(one("picky", "picky", ["server"]))
    eventually(lambda: cluster.request("picky")["state"] == "rejected")
    assert "no parameters will do" in cluster.request("picky")["reason"]
    cluster.cancel("picky")


def server_flavor(driver, tmp_path, **parameters):
    topology = load_compstore().topology("single")
    instance = Instance("a/x", "server", "any", 1, 2, 3, (), (Endpoint(0, 20000),), (), 0, parameters)
    return Wiring(instance, driver, Network(describe(topology, tmp_path), topology)).binding


def answers(binding, packets):
    task = named_class(binding.program)(binding, 0, sent := Sent())
    task.load(Snapshot())
    for request, packet in enumerate(packets, 1):
        task.take(binding.sign(packet._replace(request=request)), ("10.0.0.1", 1))
    return sent


def test_a_users_server_flavor_gets_its_parameters(cluster, tmp_path):
    binding = server_flavor(named_class("tickets:TicketDriver")(), tmp_path, step=7)
    assert [reply.version for reply in answers(binding, [Packet(128)] * 2)] == [7, 14]


@pytest.mark.parametrize(("parameters", "dispatched"), [({}, 2), ({"bound": 5}, 5)])
def test_the_balancers_server_flavor_keeps_its_bound(tmp_path, parameters, dispatched):
    sent = answers(server_flavor(R2p2(), tmp_path, **parameters), [Packet(Op.CALL)] * 9)
    assert [packet.op for packet in sent] == [Op.WORK] * dispatched


@pytest.mark.parametrize(
    ("service", "program"),
    [
        *((name, "store") for name in ("netcache", "distcache", "incbricks")),
        *((name, "replica") for name in ("harmonia", "hovercraft")),
        ("netchain", None),
    ],
)
def test_a_binding_of_version_0_1_gets_the_client_that_its_driver_names_today(tmp_path, service, program):
    old = server_flavor(R2p2(), tmp_path)._replace(
        client="key-value", implementation=service, program=program
    )
    assert client_class(old) is named_class(installed()[service].client)
