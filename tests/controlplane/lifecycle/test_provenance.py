"""A controller whose journal is behind the network stops, and touches nothing."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from in_process import QUICK, bench_on
from live import one

from hire.controlplane.http import reports
from hire.controlplane.lifecycle.journal import JOURNAL_ENDINGS, Journal, JournalError, JournalRecord
from hire.controlplane.lifecycle.provenance import JournalBehindError

STEADY = replace(QUICK, grace=60, audit=60)
CHAIN = one("chain", "coordinator", {"netchain": {"ft": 0}})
STORES = one("stores", "cache", {"server": {}})


def files(bench):
    paths = (Path(f"{bench.options.journal}{ending}") for ending in JOURNAL_ENDINGS)
    return {path: path.read_bytes() for path in paths if path.exists() and path.suffix != ".sqlite-shm"}


def put_back(bench, contents):
    for ending in JOURNAL_ENDINGS:
        Path(f"{bench.options.journal}{ending}").unlink(missing_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)


async def refused(bench, words):
    tasks, bench.keep_writes = dict(bench.agent.tasks), True
    bindings = sorted(bench.network.description.bindings.iterdir())
    for _ in range(2):
        with pytest.raises(JournalBehindError, match=f"{words}.*--trust-journal"):
            await bench.start_controller()
    assert (bench.writes, bench.agent.tasks) == ([], tasks)
    assert sorted(bench.network.description.bindings.iterdir()) == bindings


async def trusting(bench):
    """Goes on, and shows that the next start needs no flag. Returns which requests have lost data."""
    for trust in (True, False):
        bench.options = replace(bench.options, trust_journal=trust)
        await bench.start_controller()
        await bench.settle()
        requests = reports.status(bench.controller)["requests"]
        assert all(request["live"] for request in requests)
        if trust:
            await bench.kill_controller()
    return {request["name"]: request["composites"]["x"]["state_lost"] for request in requests}


@pytest.mark.parametrize("damage", ["cut log", "old backup", "no log", "empty", "no files"])
def test_a_journal_that_has_missed_a_move(damage):
    async def scenario():
        async with bench_on(timing=STEADY) as bench:
            for request in (CHAIN, STORES):
                await bench.submit(request)
                await bench.settle()
            before, chain = files(bench), bench.controller.reconciler("chain")
            (old,) = chain.state.assignments["x"].switches
            await bench.controller.drain(f"s{old + 1}", True)
            await bench.until(lambda: chain.live and bench.controller.settled)
            after = files(bench)
            await bench.kill_controller()

            database, log, _ = after
            put_back(
                bench,
                {
                    "cut log": after | {log: after[log][: len(before[log]) + 100]},
                    "old backup": before,
                    "no log": {path: content for path, content in after.items() if path != log},
                    "empty": {database: b""},
                    "no files": {},
                }[damage],
            )
            partly = damage in ("cut log", "old backup")
            await refused(bench, "not know 1 instance on s" if partly else "2 instances on s.*the hosts")
            assert await trusting(bench) == ({"chain": True, "stores": False} if partly else {})
            assert bool(bench.agent.tasks) == partly

    asyncio.run(scenario())


def test_a_lost_change_that_the_network_does_not_show_is_noticed_too():
    async def scenario():
        async with bench_on(timing=STEADY) as bench:
            await bench.submit(CHAIN)
            await bench.settle()
            before = files(bench)
            await bench.submit(one("huge", "cache", {"netcache": {"sram": "1TB"}}))
            after = files(bench)
            await bench.kill_controller()
            _, log, _ = after
            put_back(bench, after | {log: before[log]})
            await refused(bench, "lost its last 1 change")
            assert await trusting(bench) == {"chain": False}

    asyncio.run(scenario())


@pytest.mark.parametrize("byte", [b"\xff", b"}"])
def test_one_bad_byte_in_a_record_is_named_and_costs_only_that_request(byte):
    async def scenario():
        async with bench_on(timing=STEADY) as bench:
            for request in (CHAIN, STORES):
                await bench.submit(request)
            await bench.settle()
            await bench.kill_controller()
            with closing(sqlite3.connect(bench.options.journal)) as database, database:
                spoil = (
                    "UPDATE requests SET record = CAST(? || substr(record, 2) AS TEXT) WHERE name = 'stores'"
                )
                database.execute(spoil, [byte])
            await refused(bench, "request 'stores' is damaged")
            assert await trusting(bench) == {"chain": False}

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("written", "damaged"), [({"name": 12}, []), ({"Name": "12"}, []), ({"name": "13"}, ["12"])]
)
def test_a_record_must_bear_its_own_name_in_any_spelling(written, damaged):
    with Journal() as journal:
        journal.save("12", JournalRecord(written))
        assert journal.damaged() == damaged


def test_a_bad_setting_is_an_error_of_the_journal(tmp_path):
    with Journal(tmp_path / "journal") as journal:
        journal.database.execute("INSERT INTO settings VALUES ('drained', '[1')")
        with pytest.raises(JournalError, match="cannot be read"):
            journal.setting("drained")


def test_a_switch_that_answers_only_later_keeps_what_the_journal_does_not_know(monkeypatch):
    async def nothing(_):
        return {}

    async def scenario():
        async with bench_on(timing=STEADY) as bench:
            await bench.submit(CHAIN)
            await bench.settle()
            (switch,) = bench.controller.reconciler("chain").state.assignments["x"].switches
            monkeypatch.setattr(type(bench.controller.switch_manager), "peek", nothing)
            await bench.kill_controller()
            put_back(bench, {})
            bench.keep_writes = True
            await bench.start_controller()
            name = f"s{switch + 1}"
            assert "does not know" in reports.status(bench.controller)["switches"][name]["reason"]
            assert name not in {written for written, _, _ in bench.writes}

    asyncio.run(scenario())
