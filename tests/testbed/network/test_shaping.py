"""Links with a speed. A busy machine can only slow them, so no test asks that anything be quick."""

import heapq
import json
import subprocess
import time
from contextlib import closing

import pytest
from live import SETUPS, eventually, one
from prometheus_client.parser import text_string_to_metric_families

import hire
from hire.cli import tables
from hire.scheduler.requests.compstore import load_compstore
from hire.testbed.network import shaping
from hire.testbed.network.shaping import QUEUE_FRAMES, ShapedLink, burst_bytes
from hire.testbed.setups import choose
from hire.topologies.speeds import LinkSpeed, Shaping

PAYLOAD = bytes(1100)
FRAME_BYTES = len(PAYLOAD) + 42
TRUNK = 800_000
BURST = 700


class Clock:
    """An event loop whose timers all fire `late` seconds after their time."""

    def __init__(self, late=0):
        self.now, self.late, self.timers = 0.0, late, []

    def time(self):
        return self.now

    def call_at(self, when, callback):
        heapq.heappush(self.timers, (when + self.late, callback))

    def run(self):
        while self.timers:
            self.now, callback = heapq.heappop(self.timers)
            callback()


def arrivals(monkeypatch, frames, late=0, **speed):
    """The times at which frames of 1,000 bytes arrive, if all are sent at once."""
    clock, times = Clock(late), []
    monkeypatch.setattr(shaping.asyncio, "get_running_loop", lambda: clock)
    link = ShapedLink(LinkSpeed(**speed), lambda _: times.append(clock.now))
    taken = sum(link.send(bytes(1000)) for _ in range(frames))
    clock.run()
    assert taken == len(times)
    return times


def test_frames_arrive_at_the_links_rate_after_a_small_burst_and_the_delay(monkeypatch):
    paced = [0, 0, 0, 0.000972, 0.001972, 0.002972]
    assert arrivals(monkeypatch, 6, bandwidth="8Mbit") == pytest.approx(paced)
    delayed = arrivals(monkeypatch, 6, bandwidth="8Mbit", delay="5ms")
    assert delayed == pytest.approx([each + 0.005 for each in paced])
    assert arrivals(monkeypatch, 1000, delay="5ms") == [0.005] * 1000


def test_a_full_queue_drops_and_late_timers_cost_no_rate(monkeypatch):
    times = arrivals(monkeypatch, 1000, late=0.01, bandwidth="8Mbit")
    assert len(times) == QUEUE_FRAMES + 3
    assert times[-1] == pytest.approx(QUEUE_FRAMES / 1000, abs=0.011)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"bandwidth": "9kbit"}, "at least 10kbit"),
        ({"delay": "2s"}, "at most 1 s"),
        ({"delay": "2"}, "delay: .*unit"),
    ],
)
def test_a_speed_that_cannot_run_live_is_refused(flags, message):
    with pytest.raises(hire.InputError, match=message), hire.live_cluster("single", net="local", **flags):
        pass


@pytest.mark.mininet
def test_what_the_kernel_lacks_is_named_and_auto_does_without(monkeypatch):
    run = subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **k: run(["false"] if "netem" in c else c, **k))
    slow, far = (
        load_compstore().topology("single").shaped(Shaping.from_flags("1Mbit", None, delay))
        for delay in (None, "1ms")
    )
    assert (choose("builtin", "auto", slow).net, choose("builtin", "auto", far).net) == ("mininet", "local")
    with pytest.raises(hire.HireError, match="lacks netem"):
        choose("builtin", "mininet", far)


@pytest.fixture(scope="module", params=SETUPS)
def cluster(request):
    """h1 and h2 hang from s1, and h3 from s2. Only the link between the switches is slow."""
    switch, net = request.param
    links = [["h1", "s1"], ["h2", "s1"], ["h3", "s2"], ["s1", "s2", {"bandwidth": f"{TRUNK}bit"}]]
    path = request.getfixturevalue("tmp_path_factory").mktemp("shaped") / "topology.json"
    machines = {"switches": ["s1", "s2"], "servers": ["h1", "h2", "h3"]}
    path.write_text(json.dumps(machines | {"host-links": {"bandwidth": "20Mbit"}, "links": links}))
    with hire.live_cluster(path, switch=switch, net=net) as cluster:
        cluster.submit(one("a", "coordinator", {"netchain": {"ft": 1, "sram": "250kB"}}))
        yield cluster


def test_a_link_that_is_full_both_ways_keeps_its_rate_counts_its_drops_and_is_not_broken(cluster):
    """Its queues take 3 s to drain, which is longer than the controller waits for a probe."""
    testbed, received, broken = cluster.testbed, 0, []
    # A link that was cut and mended has kept its speed.
    for up in (True, False, False, True):
        testbed.set_link("s1", "s2", up)
    with closing(testbed.transport("h1", 9)) as h1, closing(testbed.transport("h3", 9)) as h3:
        began = time.monotonic()
        for _ in range(BURST):
            h1.send(("10.0.0.3", 9), PAYLOAD)
            h3.send(("10.0.0.1", 9), PAYLOAD)

        def accounted_for():
            nonlocal received
            while h3.receive(0.1):
                received += 1
                # htb lets the bucket owe one frame.
                assert (received - 1) * FRAME_BYTES <= (time.monotonic() - began) * TRUNK / 8 + burst_bytes(
                    TRUNK
                )
                if received % 32 == 0:
                    broken.extend(cluster.call("GET", "/v1/status?quick")["broken_links"])
            return received + testbed.drops().get("s1", 0) == BURST

        eventually(accounted_for, 20)
    assert QUEUE_FRAMES <= received < BURST
    assert broken == [] and "repair" not in {each["kind"] for each in cluster.rounds()}
    status = cluster.status()
    links = {(link["from"], link["to"]): link for link in status["links"]}
    assert len(links) == 8
    assert links["s2", "h3"]["bytes"] == received * FRAME_BYTES
    assert (links["h1", "s1"]["bytes"], links["h2", "s1"]["bytes"]) == (BURST * FRAME_BYTES, 0)
    assert links["s1", "s2"]["bandwidth"] == TRUNK
    assert 0 < links["s1", "s2"]["utilization"] < 1.1
    assert set(next(tables.link_loads(status["links"]).columns[0].cells).split(" -> ")) == {"s1", "s2"}


def test_status_and_metrics_give_what_clients_have_seen(cluster):
    with cluster.open("a/x", "h1") as first, cluster.open("a/x", "h3") as second:
        for client in (first, second):
            client._observe(0.002)
        first.put("key", "value")
    with cluster.open("a/x", "h2") as third:
        for seconds in [0.002] * 96 + [100, 100]:
            third._observe(seconds)
        seen = cluster.status()["requests"][0]["composites"]["x"]["clients"]
    assert seen["operations"] == 101 and seen["per_second"] > 0
    assert (seen["p50_ms"], seen["p99_ms"]) == pytest.approx((2, 100_000), rel=0.05)
    assert len(list((cluster.testbed.folder / "bindings").glob("*.latencies/*"))) == 2
    samples = {
        (sample.name, sample.labels.get("quantile") or sample.labels.get("from")): sample.value
        for family in text_string_to_metric_families(cluster.metrics())
        for sample in family.samples
    }
    assert samples["hire_client_latency_seconds_count", None] == 101
    assert samples["hire_client_latency_seconds", "0.5"] == pytest.approx(0.002, rel=0.05)
    assert samples["hire_link_bandwidth_bits_per_second", "h1"] == 20e6
    cluster.cancel("a")
    assert list((cluster.testbed.folder / "bindings").iterdir()) == []
