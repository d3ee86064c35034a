"""Resizing a chain on a built-in switch: its use is measured, and its keys are always kept."""

import asyncio

from chaos import agree
from in_process import bench_on
from live import one
from shuttle import Shuttle

from hire.controlplane.http.reports import named_status
from hire.hosts.snapshot import in_slots
from hire.p4src.wire import Record
from hire.scheduler.model import Move, Placement

CHAIN = {"ft": 0, "sram": "500kB", "min-sram": "250kB", "max-sram": "2MB"}


def deployment(bench):
    return bench.controller.reconcilers["a"].deployments["x"]


async def fill(bench, count):
    records = [Record(b"%16d" % i, b"v" * 16, version=1, size=16) for i in range(count)]
    instance, slots = deployment(bench).instance, deployment(bench).wiring.binding.slots
    await bench.controller.deployer.inspector.reset(instance, 0)
    await bench.controller.deployer.inspector.load(instance, 0, in_slots(records, slots))


async def shape(bench):
    """The chain's SRAM by the status and by the ledger, its slots, and its keys."""
    keys = await bench.controller.deployer.inspector.dump(deployment(bench).wiring, 0)
    sram = named_status(bench.controller, "a")["composites"]["x"]["sram_bytes"]
    assert bench.controller.scheduler.cluster.sram_asked == [sram]
    return sram, deployment(bench).wiring.binding.slots, len(keys)


def test_a_size_outlasts_the_controller_and_one_too_small_for_the_data_is_put_right():
    async def resize(bench, sram):
        def script(jobs, decisions):
            flavor = jobs["a"].composites[0].chosen
            decisions.moves.append(Move(flavor, [Placement(flavor.groups[0], [0])], "", sram))

        state = bench.controller.reconcilers["a"].state
        await bench.until(lambda: not state.pinned)
        policy.script, bench.controller.scheduler.next_round, before = script, 0, len(state.moves)
        await bench.until(lambda: len(state.moves) > before)
        await agree(bench, {"a"})

    async def scenario():
        async with bench_on("single", policy) as bench:
            await bench.submit(one("a", "coordinator", {"netchain": CHAIN}))
            await bench.settle()
            await fill(bench, 100)
            group = bench.controller.reconcilers["a"].state.held["x"].groups[0]
            await bench.until(lambda: group.sram_use and group.sram_use.full)
            assert group.sram_use.share == 0.8
            await resize(bench, 2_000_000)
            await bench.kill_controller()
            await bench.start_controller()
            assert await shape(bench) == (2_000_000, 511, 100)

            await fill(bench, 200)
            await resize(bench, 250_000)
            assert await shape(bench) == (1_000_000, 255, 200)
            status = named_status(bench.controller, "a")
            assert status["moves"][0]["error"] is None
            assert (
                "cannot hold" in status["moves"][1]["error"] and not status["composites"]["x"]["state_lost"]
            )

    policy = Shuttle()
    asyncio.run(scenario())
