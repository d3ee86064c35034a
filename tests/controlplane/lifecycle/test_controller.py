"""The controller against built-in switches in this process."""

import asyncio
import functools
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import chaos
import pytest
from finsy.proto import p4r
from in_process import QUICK, bench_on, table_of
from live import one
from rig import CODEC

from hire.controlplane.daemon.assembly import open_controller
from hire.controlplane.http import reports as status
from hire.controlplane.lifecycle.journal import Journal, JournalError
from hire.controlplane.p4runtime.entries import BASE_TABLES, Update
from hire.controlplane.p4runtime.session import NotPrimaryError
from hire.p4src.tables import Action, Key
from hire.services.chain.driver import NetChain

CHAIN = one("chain", "coordinator", {"netchain": {"sram": "1MB"}})
STEADY = replace(QUICK, tick=0.25, grace=60, audit=60)


def asynchronous(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        asyncio.run(test(*arguments, **named))

    return run


def state_of(bench, name):
    return status.request_status(bench.controller, bench.controller.reconciler(name))


async def tenant_entries(bench):
    return [
        key
        for s in bench.controller.switch_manager.switches
        for key in await s.read()
        if key.table not in BASE_TABLES
    ]


@asynchronous
async def test_admission_is_written_last_and_removed_first_on_all_switches():
    async with bench_on(timing=STEADY) as bench:
        bench.keep_writes = True
        await bench.submit(one("tree", "aggregator", {"sharp": {"switches": 3}}))
        await bench.settle()
        await bench.controller.cancel("tree")
        inserts = [table for _, table, kind in bench.writes if kind == p4r.Update.INSERT]
        deletes = [table for _, table, kind in bench.writes if kind == p4r.Update.DELETE]
        assert inserts[-3:] == deletes[:3] == ["admission"] * 3
        assert sorted(inserts) == sorted(deletes)
        assert inserts.count("admission") == 3
        assert [r.entries_written for r in bench.controller.rounds if r.requests] == [len(inserts)] * 2
        assert bench.controller.deployer.allocator.held == 0


@asynchronous
async def test_a_shared_context_comes_with_the_first_tenant_and_goes_with_the_last():
    async with bench_on("single", timing=STEADY) as bench:
        bench.keep_writes, seen = True, []
        for step in ("+a", "+b", "-a", "-b"):
            bench.writes.clear()
            if step[0] == "+":
                await bench.submit(one(step[1], "coordinator", {"netchain": {"ft": 0}}))
            else:
                await bench.controller.cancel(step[1])
            await bench.settle()
            seen.append(sum(table == "contexts" for _, table, _ in bench.writes))
        assert seen == [3, 0, 0, 3]


@pytest.mark.parametrize("table", ["pages", "admission"])
@pytest.mark.parametrize(
    ("flavors", "outcome"),
    [
        ({"netchain": {}}, None),
        ({"netchain": {}, "server": {}}, "server"),
        ({"netchain": {"ft": 1}}, "netchain"),
    ],
)
@asynchronous
async def test_a_refused_write_undoes_the_instance_and_gives_its_resources_back(table, flavors, outcome):
    refusing = []

    async def interfere(switch, request, write):
        doomed = [
            i for i, u in enumerate(request.updates) if table_of(u) == table and u.type == p4r.Update.INSERT
        ]
        refusing.extend([switch] if doomed and not refusing else [])
        if [switch] != refusing or not doomed:
            return await write(request)
        rest = [update for i, update in enumerate(request.updates) if i not in doomed]
        assert not await write(p4r.WriteRequest(updates=rest))
        return dict.fromkeys(doomed, "UNKNOWN: no room")

    async with bench_on(timing=STEADY) as bench:
        bench.interfere = interfere
        await bench.submit(one("r", "coordinator", flavors))
        await bench.settle()
        request = state_of(bench, "r")
        composite = request["composites"]["x"]
        assert (composite["implementation"], request["live"]) == (outcome, outcome is not None)
        assert refusing[0] not in composite["switches"]
        assert bench.controller.scheduler.cluster.switches.service_tasks.sum() == len(composite["switches"])
        if outcome != "netchain":
            assert f"{refusing[0]} refused an entry in {table}" in (request["reason"] or composite["reason"])
            assert await tenant_entries(bench) == []


@asynchronous
async def test_a_driver_that_raises_costs_only_its_own_request(monkeypatch):
    monkeypatch.setattr(NetChain, "parts", lambda self, layout: layout.parameters["absent"])
    async with bench_on(timing=STEADY) as bench:
        for request in (CHAIN, one("calls", "load-balancer", {"r2p2": {"bound": 0}})):
            await bench.submit(request)
        await bench.settle()
        assert "its driver raised KeyError('absent')" in state_of(bench, "chain")["reason"]
        assert "from 1 to 1,024" in state_of(bench, "calls")["reason"]
        assert (bench.controller.deployer.allocator.held, await tenant_entries(bench)) == (0, [])


@asynchronous
async def test_a_slow_switch_holds_up_only_what_is_on_it():
    stalled, release = [], asyncio.Event()

    async def interfere(switch, request, write):
        stalled.extend([] if stalled else [switch])
        if stalled == [switch]:
            await release.wait()
        return await write(request)

    async with bench_on(timing=STEADY) as bench:
        bench.interfere = interfere
        await bench.submit(one("slow", "coordinator", {"netchain": {"ft": 0, "sram": "22MB"}}))
        await bench.until(lambda: stalled)
        await bench.submit(one("other", "coordinator", {"netchain": {"ft": 1}}))
        await bench.until(lambda: state_of(bench, "other")["live"])
        assert (state_of(bench, "slow")["live"], state_of(bench, "slow")["reason"]) == (
            False,
            "being installed",
        )
        assert bench.controller.context.directory.names() == ["other/x"]
        release.set()
        await bench.until(lambda: state_of(bench, "slow")["live"])


@asynchronous
async def test_a_duration_counts_from_going_live_and_survives_a_restart():
    async with bench_on() as bench:
        await bench.submit(
            one("first", "coordinator", {"netchain": {"sram": "22MB"}}) | {"duration": "500ms"}
        )
        await bench.submit(CHAIN | {"duration": "1h"})
        await bench.until(
            lambda: "first" not in bench.controller.reconcilers and state_of(bench, "chain")["live_at"]
        )
        departure = next(record for record in bench.controller.rounds if record.kind == "departure")
        assert status.named_status(bench.controller, "first")["state"] == "expired"
        expires = state_of(bench, "chain")["expires_at"]
        assert expires >= departure.at + 3_600_000
        await bench.settle()
        await bench.kill_controller()
        await bench.start_controller()
        assert state_of(bench, "chain")["expires_at"] == expires


@asynchronous
async def test_a_new_controller_writes_only_the_difference_and_a_second_is_refused():
    async with bench_on(timing=STEADY) as bench:
        await bench.submit(CHAIN)
        await bench.settle()
        with pytest.raises(NotPrimaryError):
            async with open_controller(bench.network, replace(bench.options, journal=None), bench.agent):
                pass
        switch = bench.controller.switch_manager.switches[0]
        page = next(key for key in switch.desired if key.table == "pages")
        await switch.session.write(CODEC.encode([Update(page, Action("map_page"), None)]))
        await bench.kill_controller()
        bench.keep_writes = True
        await bench.start_controller()
        await bench.settle()
        assert bench.writes == [("s1", "pages", p4r.Update.INSERT)]
        assert (bench.controller.switch_manager.pushes, state_of(bench, "chain")["live"]) == (0, True)


@asynchronous
async def test_entries_that_someone_else_changed_are_put_right():
    async with bench_on() as bench:
        await bench.submit(CHAIN)
        await bench.settle()
        switch = bench.controller.switch_manager.switches[1]
        route, page = (
            next(key for key in switch.desired if key.table == table) for table in ("routes", "pages")
        )
        meddling = [
            Update(route, Action("forward"), Action("forward", (99,))),
            Update(page, Action("map_page"), None),
            Update(Key("routes", (0, 0)), None, Action("forward", (1,))),
        ]
        written = switch.written
        assert not await switch.session.write(CODEC.encode(meddling))
        await bench.until(lambda: switch.written >= written + 3)
        assert await switch.read() == switch.desired


@asynchronous
async def test_a_full_disk_refuses_the_request_and_damages_nothing():
    async with bench_on(timing=STEADY) as bench:
        await bench.submit(CHAIN)
        await bench.settle()
        database = bench.controller.context.journal.database
        database.execute("PRAGMA max_page_count = 1")
        large = {"name": "large", "composites": {f"c{i}": {"template": "server"} for i in range(250)}}
        with pytest.raises(JournalError, match="disk is full"):
            await bench.submit(large)
        assert list(bench.controller.scheduler.requests) == list(bench.journal()) == ["chain"]
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        database.execute("PRAGMA max_page_count = 100000")
        assert await bench.submit(large)


def test_a_journal_from_a_later_release_or_another_program_is_left_alone(tmp_path):
    later, other = tmp_path / "later", tmp_path / "other"
    with sqlite3.connect(later) as database:
        database.execute("PRAGMA user_version = 99")
    database.close()
    other.write_text("not a database, but someone's notes" * 9)
    for path, message in ((later, "has format 99"), (other, "not a database")):
        before = path.read_bytes()
        with pytest.raises(JournalError, match=message):
            Journal(path)
        assert path.read_bytes() == before


@pytest.mark.parametrize("seed", range(12))
def test_journal_ledger_and_switches_agree_after_any_sequence(seed):
    assert asyncio.run(chaos.run(seed)).total() >= chaos.STEPS


@asynchronous
async def test_a_journal_of_format_1_opens_whole():
    async with bench_on(timing=STEADY) as bench:
        await bench.kill_controller()
        bench.options = replace(bench.options, journal=bench.options.journal.with_name("old.sqlite"))
        with closing(sqlite3.connect(bench.options.journal)) as database:
            database.executescript(Path(__file__).with_name("journal-v1.sql").read_text())
        before = bench.journal()
        await bench.start_controller()
        await bench.settle()
        requests = status.status(bench.controller)["requests"]
        assert [(r["name"], r["live"]) for r in requests] == [
            ("cache", True),
            ("locks", True),
            ("waits", False),
        ]
        assert {name: record.assignments for name, record in bench.journal().items()} == {
            name: record.assignments for name, record in before.items()
        }
        assert bench.journal()["locks"].instances == before["locks"].instances
        assert requests[0]["live_at"] == before["cache"].live_at
