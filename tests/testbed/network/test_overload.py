"""A flood loses frames and breaks nothing, and each machine sees its own interfaces."""

import subprocess
import threading
from contextlib import closing

import psutil
import pytest
from live import SWITCHES, eventually, one

import hire
from hire.testbed.network.queues import SEND_QUEUE_FRAMES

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
def test_switches_and_hosts_see_their_own_interfaces_in_sys(switch, tmp_path):
    with hire.live_cluster("single", switch=switch, net="mininet") as cluster:
        listing = tmp_path / "listing"
        with listing.open("w") as file:
            assert cluster.testbed.run("h1", ["ls", "/sys/class/net"], (0, file.fileno(), 2)) == 0
        assert {"h1-eth0", "lo"} <= set(listing.read_text().split())
        (testbed,) = psutil.Process(int(cluster.testbed.lock.read_text())).children()
        seen = subprocess.check_output(["ls", f"/proc/{testbed.pid}/root/sys/class/net"], text=True)
        assert "s1-eth1" in seen.split()
        assert "/sys/class/net" not in "".join(
            log.read_text() for log in cluster.testbed.folder.glob("s1.log")
        )
