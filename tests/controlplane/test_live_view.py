"""The page's timeline, as a controller makes it."""

import asyncio
import json
import time
from functools import reduce

import numpy as np
from in_process import bench_on
from live import one
from shuttle import Shuttle, urgent

from hire.controlplane.http.flavor_meter import FlavorMeter
from hire.controlplane.http.live_view import LiveView
from hire.controlplane.lifecycle.load import Sample
from hire.controlplane.view.timeline import LOAD_EVERY_MS, Timeline
from hire.hosts.latencies import BUCKETS


def scene_after(moments):
    def applied(scene, moment):
        for section, changes in moment["changes"].items():
            merged = scene.get(section, {}) | changes
            scene = scene | {section: {name: value for name, value in merged.items() if value is not None}}
        return scene

    return reduce(applied, moments, {})


def test_a_chain_that_loses_a_switch_is_degraded_and_keeps_its_reasons_over_a_restart():
    async def scenario():
        async with bench_on("triangle") as bench:
            lines = []
            view = LiveView(bench.controller, lines.append)

            def request():
                view.look()
                news = view.since("", 0)
                return scene_after([*news["moments"], news["present"]])["requests"]["locks"]

            await bench.submit(one("locks", "coordinator", {"netchain": {"ft": 2}}))
            await bench.until(lambda: request()["condition"] == "live")
            whole = request()["composites"]["x"]
            await bench.fabric.devices[whole["switches"][1]].stop()
            await bench.until(lambda: request()["condition"] == "degraded")
            head, lost, tail = whole["switches"]
            assert request()["composites"]["x"]["troubles"] == [
                f"It is degraded: it has lost {lost}, and runs on {head} and {tail} until a switch has room."
            ]
            assert request()["composites"]["x"]["where"] == f"netchain on {head} and {tail}"
            assert request()["links"] == [[head, tail]]
            events = [event["text"] for line in lines for event in json.loads(line)["events"]]
            assert events[:2] == ["locks is live: x as netchain", f"{lost} is down; it held locks/x"]
            assert f"h3 is cut off, since {lost} is down" in events
            assert events[-1] == "locks runs on, degraded"
            news = view.since("", 0)
            assert (
                view.since(news["timeline"], news["moments"][-2]["number"])["moments"] == news["moments"][-1:]
            )

            await bench.kill_controller()
            await bench.start_controller()
            view = LiveView(bench.controller)
            assert view.since(news["timeline"], 99)["moments"][0]["first"]
            again = request()["composites"]["x"]
            assert whole["then"] and whole["costs"]
            assert [again[key] for key in ("then", "costs")] == [whole["then"], whole["costs"]]

    asyncio.run(scenario())


def test_a_policys_move_is_one_event_with_its_reason_and_one_with_its_pause():
    async def scenario():
        async with bench_on("single", Shuttle) as bench:
            view = LiveView(bench.controller)

            def events():
                view.look()
                told = (event for moment in view.since("", 0)["moments"] for event in moment["events"])
                return [event["text"] for event in told if event["request"] == "shop"]

            await bench.submit(one("shop", "cache", {"netcache": {}, "server": {}}))
            await bench.until(events)
            await bench.submit(urgent())
            await bench.until(lambda: len(events()) >= 3 and bench.controller.settled)
            (move,) = bench.controller.reconcilers["shop"].state.moves
            assert events()[1:] == [
                f"shop/x moves from netcache on s1 to servers on h1, because {move.reason}",
                f"shop/x goes on, after a pause of {move.pause_ms:,} ms",
            ]

    asyncio.run(scenario())


def test_old_moments_go_without_changing_any_later_scene_and_quiet_ones_go_first():
    timeline, scenes = Timeline(), []
    for i in range(40):
        servers = {f"h{i % 3}": {"cpu": i}} | ({"dead": {"state": "down"}} if 10 <= i < 20 else {})
        scenes.append({"requests": {}, "switches": {}, "links": {}, "servers": servers})
        assert timeline.observe(i * LOAD_EVERY_MS, scenes[-1], {"activity": 1})
        assert not timeline.observe(i * LOAD_EVERY_MS + 1, scenes[-1], {"activity": 1})
        timeline.thin_out(8)
    assert [moment["number"] for moment in timeline.moments] == [10, 20, *range(34, 40)]
    assert [moment["first"] for moment in timeline.moments] == [True] + [False] * 7
    for i, moment in enumerate(timeline.moments):
        assert scene_after(timeline.moments[: i + 1])["servers"] == scenes[moment["number"]]["servers"]


def test_operations_count_for_a_flavor_only_while_it_was_live_throughout(monkeypatch):
    meter, samples, counters = FlavorMeter(), [], np.zeros(BUCKETS + 1, np.int64)
    # Each second: the flavor at its end, and the operations in it with their bucket.
    seconds = [("server", 7, 80), ("server", 10, 80), ("server", 0, 80), (None, 5, 150), ("netcache", 9, 150)]
    for at, (flavor, operations, bucket) in enumerate([*seconds, ("netcache", 30, 56)]):
        counters[bucket] += operations
        samples.append(Sample(at, {}, {"r/x": counters.copy()}))
        monkeypatch.setattr(time, "monotonic", lambda at=at: at)
        for _ in range(2):
            meter.observe({"r/x": flavor}, samples[-5:])
    figures = {
        name: (seen["operations"], seen["per_second"], seen["p99_ms"])
        for name, seen in meter.report("r/x").items()
    }
    assert figures == {"server": (10, 10, 1.07), "netcache": (30, 30, 0.134)}
    meter.observe({}, samples)
    assert meter.report("r/x") == {}
