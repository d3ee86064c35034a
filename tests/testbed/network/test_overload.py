"""Floods and shaped links: both lose frames, and neither breaks anything."""

import json
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest
from live import ROOT, SWITCHES, eventually, one

import hire
from hire.testbed.network.queues import SEND_QUEUE_FRAMES
from hire.testbed.setups import PRIVATE_NAMESPACES

FLOOD = 40_000


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_flood_is_dropped_and_counted_while_another_tenant_is_served(switch):
    with hire.live_cluster("leaf-spine:1,2,2", switch=switch, net="local") as cluster:
        cluster.submit(one("a", "coordinator", {"netchain": {"ft": 1, "sram": "250kB"}}))
        testbed, served, sent = cluster.testbed, threading.Event(), 0
        process = psutil.Process(int(testbed.lock.read_text()))
        before = process.memory_info().rss

        def flood():
            nonlocal sent
            with closing(testbed.transport("h1")) as port:
                while sent < FLOOD or not served.is_set():
                    port.send(("10.0.0.4", 9), bytes(1400))
                    sent += 1

        with cluster.open("a/x", "h1", timeout=60) as client:
            (flooding := threading.Thread(target=flood)).start()
            try:
                eventually(lambda: sent > 4 * SEND_QUEUE_FRAMES)
                client.put("key", "during")
            finally:
                served.set()
                flooding.join()
            assert client.get("key") == b"during"
        assert 0 < testbed.drops()["h1"] < sent
        assert process.memory_info().rss - before < 20e6
        assert "repair" not in {each["kind"] for each in cluster.rounds()}


@pytest.mark.mininet
@pytest.mark.parametrize("switch", SWITCHES)
def test_an_overloaded_link_is_not_broken_and_a_cut_one_keeps_its_shaping(switch):
    command = [*PRIVATE_NAMESPACES, sys.executable, ROOT / "tests/support/shaped_network.py", switch]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])
    assert 0 < seen["received"] < seen["sent"] / 2
    assert (seen["broken"], seen["repairs"]) == ([], 0)
    assert all("rate 1Mbit" in end for end in seen["shaping_before"])
    assert seen["shaping_after"] == seen["shaping_before"]
    assert "/sys/class/net" not in seen["logs"]


@pytest.mark.mininet
@pytest.mark.parametrize("switch", SWITCHES)
def test_switches_and_hosts_see_their_own_interfaces_in_sys(switch, tmp_path):
    with hire.live_cluster("single", switch=switch, net="mininet") as cluster:
        listing = tmp_path / "listing"
        with listing.open("w") as file:
            assert cluster.testbed.run("h1", ["ls", "/sys/class/net"], (0, file.fileno(), 2)) == 0
        assert {"h1-eth0", "lo"} <= set(listing.read_text().split())
        (testbed,) = psutil.Process(int(cluster.testbed.lock.read_text())).children()
        seen = subprocess.check_output(["ls", f"/proc/{testbed.pid}/root/sys/class/net"], text=True)
        assert "s1-eth1" in seen.split()
