"""The controller's part in moves: order, crashes and failures."""

import asyncio

import pytest
from chaos import agree
from in_process import STORE, bench_on
from live import EXAMPLES, one
from shuttle import Shuttle, urgent

from hire.controlplane.http.metrics import metrics
from hire.controlplane.http.reports import named_status, status
from hire.controlplane.lifecycle.catalogue import Catalogue
from hire.hosts.snapshot import Snapshot
from hire.p4src.program import Program
from hire.p4src.wire import Record
from hire.scheduler.model import Move, Placement
from hire.scheduler.requests.parsing import parse_request

SHUTTLE = EXAMPLES / "own-policy/shuttle.py"
LOCKS = one("a", "coordinator", {"netchain": {"ft": 0, "sram": "250kB"}, "server": {}})


def keys(count):
    return Snapshot(tuple(Record(b"%16d" % i, b"v" * 16, version=1, size=16) for i in range(count)))


async def on_servers_with(bench, data):
    """Leaves `a` on servers, beside `urgent`."""
    for document in (LOCKS, urgent()):
        await bench.submit(document)
        await bench.settle()
    bench.agent.tasks = dict.fromkeys(bench.agent.tasks, data)


def held(bench):
    return [{record.key for record in data.records} for data in bench.agent.tasks.values()]


def test_a_newcomer_waits_for_the_room_and_a_crash_at_any_write_of_a_move_loses_nothing():
    async def scenario():
        async with bench_on("single", SHUTTLE) as bench:
            await on_servers_with(bench, keys(5))
            wanted = held(bench)
            for crash_at in range(1, 6):
                await bench.controller.cancel("urgent")
                await bench.settle()
                assert not bench.agent.tasks
                writes, reached = [], asyncio.Event()

                async def stall(switch, request, write, writes=writes, reached=reached, crash_at=crash_at):
                    installed = bench.controller.deployer.deployments.values()
                    pages = [len(each.instance.nodes[0].pages) for each in installed if each.switches]
                    writes.append(sum(pages))
                    if len(writes) == crash_at:
                        reached.set()
                        await asyncio.Event().wait()
                    return await write(request)

                bench.interfere = stall
                await bench.submit(urgent())
                await asyncio.wait_for(reached.wait(), 30)
                assert max(writes) <= 88, "the pages of the switch"
                if crash_at == 1:
                    assert (
                        named_status(bench.controller, "urgent")["reason"] == "waiting for a/x to make room"
                    )
                    assert not bench.controller.is_settled("urgent")
                await bench.kill_controller()
                bench.interfere = None
                await bench.start_controller()
                await agree(bench, {"a", "urgent"})
                locks = named_status(bench.controller, "a")
                assert (held(bench), locks["composites"]["x"]["state_lost"]) == (wanted, False)
                assert len(locks["moves"]) == 1 + 2 * crash_at
                assert {(move["under_way"], move["error"]) for move in locks["moves"]} == {(False, None)}

    asyncio.run(scenario())


def test_data_that_outgrows_the_switch_stays_on_servers_and_the_move_counts_as_failed():
    async def scenario():
        async with bench_on("single", SHUTTLE) as bench:
            await on_servers_with(bench, keys(100))
            await bench.controller.cancel("urgent")
            await agree(bench, {"a"})
            _, up = named_status(bench.controller, "a")["moves"]
            assert ([len(each) for each in held(bench)], "cannot hold" in up["error"]) == ([100] * 3, True)
            text = (await metrics(bench.controller)).decode()
            assert all(f'hire_moves_total{{outcome="{each}"}} 1.0' in text for each in ("down", "failed"))
            time = bench.controller.switch_time
            served = time.served_ms
            await bench.until(lambda: time.wanted_ms > 2 * served)
            assert (time.served_ms, status(bench.controller)["inc_time_share"] <= 50) == (served, True)

    asyncio.run(scenario())


def test_a_composite_with_too_much_data_is_not_moved_until_it_has_less():
    async def scenario():
        async with bench_on("single", SHUTTLE) as bench:
            await on_servers_with(bench, keys(5))
            bench.agent.records = dict.fromkeys(bench.agent.tasks, 4000)
            state = bench.controller.reconcilers["a"].state
            await bench.until(lambda: state.pinned)
            await bench.controller.cancel("urgent")
            await bench.settle()
            cause = named_status(bench.controller, "a")["composites"]["x"]["unmovable"]
            assert (len(state.moves), "10,000 records" in cause) == (1, True)
            bench.agent.records = {}
            await bench.until(lambda: len(state.moves) == 2)

    asyncio.run(scenario())


def test_two_instances_swap_their_switches_in_one_round():
    def swap(jobs, decisions):
        flavors = [jobs[name].composites[0].chosen for name in "ab"]
        for own, other in (flavors, flavors[::-1]):
            decisions.moves.append(Move(own, [Placement(own.groups[0], list(other.groups[0].running))], ""))

    async def scenario():
        async with bench_on("triangle", policy := Shuttle()) as bench:
            for name in "ab":
                await bench.submit(urgent(name))
                await bench.settle()
            before = [record.instances["x"] for record in bench.journal().values()]
            policy.script = swap
            await bench.submit(one("c", "server", None))
            await bench.until(lambda: not policy.script)
            await bench.controller.cancel("c")
            await agree(bench, {"a", "b"})
            after = [record.instances["x"] for record in bench.journal().values()]
            assert [each.nodes for each in after] == [each.nodes for each in before[::-1]]
            assert [each.workers for each in after] == [each.workers for each in before]

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("change", "movable"),
    [
        ({}, True),
        ({"keeps_data": None}, False),
        ({"server_program": None}, False),
        ({"server_program": "hire.hosts.server:TaskServer"}, False),
    ],
)
def test_only_what_can_carry_its_data_is_movable(change, movable):
    catalogue = Catalogue(STORE, Program())
    vars(catalogue.drivers["netchain"]).update(change)
    composite = parse_request(LOCKS, STORE).composites["x"]
    assert catalogue.can_carry(composite, list(composite.implementations.values())) == movable
