"""Waits, deadlines and fences, on a controller with quick timing."""

import asyncio
import time
from dataclasses import replace

import pytest
from in_process import QUICK, bench_on
from live import one

from hire.controlplane.http.reports import request_status
from hire.controlplane.p4runtime.entries import ADMISSION
from hire.p4src.wire import Record
from hire.services.chain.driver import NetChain

RECORD = Record(b"key".ljust(16, b"\0"), b"value".ljust(16, b"\0"), version=1, size=5)
SPEC = "leaf-spine:2,4,1"


async def chain_with_data(bench, ft, **neighbours):
    """Returns its deployment, and the devices of its switches."""
    request = one("a", "coordinator", {"netchain": {"ft": ft, "sram": "250kB", "locality": "core"}})
    request["composites"] |= neighbours
    await bench.submit(request)
    await bench.until(lambda: reconciler(bench).live)
    deployment = reconciler(bench).deployments["x"]
    for switch in deployment.switches:
        await bench.controller.deployer.inspector.load(deployment.instance, switch, {0: RECORD})
    devices = list(bench.fabric.devices.values())
    return deployment, [devices[switch] for switch in deployment.switches]


def reconciler(bench):
    return bench.controller.reconcilers["a"]


async def held(bench):
    await bench.until(lambda: reconciler(bench).live and bench.controller.settled)
    deployment = reconciler(bench).deployments["x"]
    records = await bench.controller.deployer.inspector.dump(deployment.wiring, deployment.switches[-1])
    return list(records.values()), "x" in reconciler(bench).lost


def test_a_wait_keeps_its_start_through_a_restart_and_ends_at_the_deadline():
    async def scenario():
        async with bench_on(SPEC) as bench:
            _, (device,) = await chain_with_data(bench, ft=0)
            await device.stop()
            await bench.until(lambda: bench.journal()["a"].waiting_since)
            deadline = reconciler(bench).gives_up_at("x")
            await bench.kill_controller()
            await bench.start_controller()
            await bench.until(lambda: bench.controller.context.outages.switches and bench.controller.settled)
            assert (reconciler(bench).gives_up_at("x"), reconciler(bench).lost) == (deadline, set())
            await bench.kill_controller()
            bench.options = replace(bench.options, timing=replace(QUICK, give_up_after=0.1))
            await bench.start_controller()
            assert await held(bench) == ([], True)
            assert not bench.journal()["a"].waiting_since

    asyncio.run(scenario())


async def drain_the_chain(bench):
    switch = reconciler(bench).deployments["x"].switches[0]
    await bench.controller.drain(bench.network.topology.switches[switch].name, True)


@pytest.mark.parametrize("mended", [True, False])
def test_data_that_a_driver_cannot_export_is_waited_for(monkeypatch, mended):
    async def scenario():
        async with bench_on(SPEC) as bench:
            await chain_with_data(bench, ft=0)
            monkeypatch.setattr(NetChain, "export_state", lambda self, records: 1 / 0)
            await drain_the_chain(bench)
            await bench.until(lambda: bench.journal()["a"].waiting_since)
            assert "ZeroDivisionError" in request_status(bench.controller, reconciler(bench))["reason"]
            if mended:
                await bench.kill_controller()
                monkeypatch.undo()
                await bench.start_controller()
                await bench.until(lambda: bench.controller.totals["repairs"])
            else:
                reconciler(bench).give_up("x")
            assert await held(bench) == (([RECORD], False) if mended else ([], True))

    asyncio.run(scenario())


def test_a_request_that_is_rejected_in_a_move_loses_nothing(monkeypatch):
    async def scenario():
        async with bench_on(SPEC) as bench:
            other = one("a", "coordinator", {"server": {}})["composites"]["x"]
            await chain_with_data(bench, ft=0, other=other)
            instance = reconciler(bench).deployments["other"].instance
            monkeypatch.setattr(NetChain, "import_state", lambda self, data, slots: 1 / 0)
            await drain_the_chain(bench)
            await bench.until(
                lambda: reconciler(bench).state.phase == "rejected" and bench.controller.settled
            )
            assert reconciler(bench).is_live("other")
            await bench.kill_controller()
            monkeypatch.undo()
            await bench.start_controller()
            assert await held(bench) == ([RECORD], False)
            assert reconciler(bench).deployments["other"].instance == instance

    asyncio.run(scenario())


def test_when_all_switches_fall_silent_nothing_is_given_up_however_short_the_wait():
    async def scenario():
        async with bench_on(SPEC, timing=replace(QUICK, give_up_after=0, grace=1)) as bench:
            await chain_with_data(bench, ft=0)
            for device in bench.fabric.devices.values():
                device.pause(True)
            await bench.until(lambda: not bench.controller.switch_manager.usable)
            await asyncio.sleep(1.5)
            assert not reconciler(bench).live
            assert not bench.controller.context.outages.switches
            for device in bench.fabric.devices.values():
                device.pause(False)
            assert await held(bench) == ([RECORD], False)

    asyncio.run(scenario())


def test_a_controller_that_was_held_up_suspects_nobody():
    async def scenario():
        async with bench_on(SPEC) as bench:
            await chain_with_data(bench, ft=0)
            manager = bench.controller.switch_manager
            sessions = [switch.session for switch in manager.switches]
            for _ in range(2):
                time.sleep(2 * QUICK.grace)
                await asyncio.sleep(2 * QUICK.tick)
            assert [switch.session for switch in manager.switches] == sessions
            assert (manager.broken, bench.controller.totals["repairs"]) == (frozenset(), 0)

    asyncio.run(scenario())


def test_no_route_leads_to_a_late_switch_until_its_old_instance_is_gone():
    async def scenario():
        async with bench_on(SPEC) as bench:
            old, (_, tail) = await chain_with_data(bench, ft=1)
            manager, late = bench.controller.switch_manager, old.switches[-1]
            tail.pause(True)
            await bench.until(lambda: reconciler(bench).deployments.get("x", old) is not old)
            assert await held(bench) == ([RECORD], False)
            asked, allowed = asyncio.Event(), asyncio.Event()

            async def hold_back(switch, request, write):
                if switch == manager.switches[late].name:
                    asked.set()
                    await allowed.wait()
                return await write(request)

            bench.interfere = hold_back
            tail.pause(False)
            await bench.until(asked.is_set)
            await asyncio.sleep(5 * QUICK.tick)
            address = str(bench.network.switch_ip(late))
            assert {manager.routing.port_towards(s, address) for s in range(len(manager.switches))} == {None}
            allowed.set()
            await bench.until(lambda: late in manager.usable)
            assert not [key for key in await manager.switches[late].read() if key.table == ADMISSION]

    asyncio.run(scenario())
