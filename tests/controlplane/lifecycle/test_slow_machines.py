"""Real switches and tasks that stall, starve or crash: no data goes while a copy of it may live."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from threading import Event

import psutil
import pytest
from live import ROOT, SWITCHES, eventually, hire_json, one
from live import hire as command

import hire
from hire.common.cgroups import controls

DATA = {f"key{i}": b"value%d" % i for i in range(25)}
CHAIN = {"sram": "250kB", "locality": "core"}


@pytest.fixture(scope="module", params=SWITCHES)
def _cluster(request, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (info := site / "crashing-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: crashing\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hire.services]\ncrashing = crashing_service:Crashing")
    store = {
        "templates": {"crashing": {"implementations": ["crashing"]}},
        "services": {"crashing": {"sram": "250kB", "rmt-stages": 1}},
    }
    (compstore := site / "compstore.json").write_text(json.dumps(store))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{site}:{ROOT / 'tests/support'}")
        with hire.live_cluster(
            "leaf-spine:2,4,2", switch=request.param, net="local", compstore=compstore
        ) as it:
            yield it


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    for name in _cluster.status()["switches"]:
        _cluster.testbed.pause_switch(name, False)
        _cluster.drain(name, drained=False)
    _cluster.cancel("a")
    eventually(lambda: {switch["state"] for switch in _cluster.status()["switches"].values()} == {"up"})


def filled(cluster, template, implementations):
    placed = cluster.submit(one("a", template, implementations))["composites"]["x"]
    client = cluster.open("a/x", "h1", timeout=120)
    for key, value in DATA.items():
        client.put(key, value)
    return client, placed


def status(cluster):
    return cluster.request("a")["composites"]["x"]


def waiting(cluster):
    """The machines that it waits for, once it has a deadline."""
    eventually(lambda: (status(cluster)["unavailable"] or {}).get("gives_up_at"), 120)
    assert not status(cluster)["live"]
    return set(status(cluster)["unavailable"]["waiting_for"])


def assert_whole(cluster, client):
    assert {key: client.get(key) for key in DATA} == DATA
    eventually(lambda: status(cluster)["live"], 120)
    assert (status(cluster)["state_lost"], status(cluster)["unavailable"]) == (False, None)


def test_a_paused_chain_is_unavailable_and_then_whole(cluster):
    client, placed = filled(cluster, "coordinator", {"netchain": CHAIN | {"ft": 2}})
    for switch in placed["switches"]:
        cluster.testbed.pause_switch(switch, True)
    assert waiting(cluster) == set(placed["switches"])
    for switch in placed["switches"]:
        cluster.testbed.pause_switch(switch, False)
    assert_whole(cluster, client)


def test_the_operator_can_give_up_only_data_that_is_awaited(cluster):
    client, placed = filled(cluster, "coordinator", {"netchain": CHAIN | {"ft": 0}})
    state, (switch,) = ("--state", cluster.state.folder), placed["switches"]
    with pytest.raises(hire.InputError):
        cluster.give_up("a/x")
    command("fault", switch, "--pause", *state)
    assert waiting(cluster) == {switch}
    assert hire_json("give-up", "a/x", *state) == {"given_up": "a/x"}
    assert (client.get("key0"), status(cluster)["state_lost"]) == (None, True)
    client.put("key0", "new")
    cluster.testbed.pause_switch(switch, False)
    eventually(lambda: cluster.status()["switches"][switch]["state"] == "up")
    assert (client.get("key0"), client.get("key1")) == (b"new", None)


def test_a_paused_store_is_waited_for_and_its_data_moves(cluster):
    client, placed = filled(cluster, "cache", {"netcache": {"locality": "core"}})
    (host,), (switch,) = set(placed["servers"]), placed["switches"]
    cluster.testbed.pause_tasks(host, True)
    cluster.drain(switch)
    assert waiting(cluster) == {host}
    cluster.testbed.pause_tasks(host, False)
    assert_whole(cluster, client)
    assert switch not in status(cluster)["switches"]


def test_a_paused_leader_is_failed_over_and_fenced(cluster):
    client, placed = filled(cluster, "replicator", {"server": {"containers": 3, "cpu": 60}})
    old = client.binding.instance
    cluster.testbed.pause_tasks(placed["servers"][0], True)
    assert_whole(cluster, client)
    assert client.binding.instance != old
    assert f"{old}.0" not in cluster.testbed.ask("census")["known"]


def test_a_task_that_keeps_crashing_is_not_live_and_shows_its_traceback(cluster):
    cluster.submit(one("a", "crashing", {"server": {"containers": 1}}))

    def poisoned_thrice():
        with cluster.open("a/x", timeout=0.3) as client, suppress(hire.NoAnswerError):
            client.get("poison")
        return (status(cluster)["crashes"] or {}).get("count", 0) >= 3

    eventually(poisoned_thrice, 120)
    with cluster.open("a/x", timeout=120) as client:
        client.put("key", "it has restarted")
    crashing = status(cluster)
    assert not crashing["live"]
    assert crashing["unavailable"]["waiting_for"] == []
    assert "crashing_service.py" in crashing["crashes"]["error"]
    assert "ArithmeticError: it choked" in command("status", "--state", cluster.state.folder).stdout


def test_hire_up_states_how_long_to_wait():
    with tempfile.TemporaryDirectory() as state, ExitStack() as stack:
        flags = "--topology", "leaf-spine:1,2,1", "--switch", "builtin", "--net", "local"
        command("up", "--detach", *flags, "--give-up-after", "0.5s", "--state", state)
        stack.callback(command, "down", "--state", state)
        cluster = hire.connect(state)
        client, placed = filled(cluster, "coordinator", {"netchain": CHAIN | {"ft": 0}})
        cluster.testbed.set_switch(placed["switches"][0], up=False)
        assert (client.get("key0"), status(cluster)["state_lost"]) == (None, True)


@pytest.mark.cgroups
@pytest.mark.parametrize("switch", SWITCHES)
def test_a_starved_testbed_repairs_a_chain_slowly_and_calls_no_other_switch_down(switch):
    with ExitStack() as stack:
        group = stack.enter_context(stack.enter_context(controls()).group({"cpu": 0.15}))
        cluster = stack.enter_context(hire.live_cluster("leaf-spine:2,4,8", switch=switch, net="local"))
        client, placed = filled(cluster, "coordinator", {"netchain": CHAIN | {"ft": 2}})
        clients = [stack.enter_context(cluster.open("a/x", f"h{1 + i % 16}", timeout=300)) for i in range(18)]
        testbed = psutil.Process(int(cluster.testbed.lock.read_text()))
        for process in (testbed, *testbed.children(recursive=True)):
            (group.folders["cpu"] / "cgroup.procs").write_text(str(process.pid))
        done, down, victim, old = Event(), set(), placed["switches"][1], client.binding.instance

        def load(number):
            for step in count():
                clients[number].put(f"load{number}", str(step))
                if done.is_set():
                    return

        def repaired():
            switches = cluster.call("GET", "/v1/status?quick")["switches"]
            down.update(name for name, each in switches.items() if each["state"] == "down")
            return clients[0].binding.instance != old and switches[victim]["state"] == "up"

        pool = stack.enter_context(ThreadPoolExecutor(len(clients)))
        stack.callback(done.set)
        loads = pool.map(load, range(len(clients)))
        eventually(lambda: all(each.sent > 4 for each in clients), 300)
        cluster.testbed.set_switch(victim, up=False)
        cluster.testbed.set_switch(victim, up=True)
        eventually(repaired, 300)
        done.set()
        list(loads)
        assert_whole(cluster, client)
        assert down <= {victim}
