"""One seeded sequence of submissions, cancellations and faults, checked each time that it settles.

python tests/support/chaos.py 1000    runs that many, and prints each seed that fails
"""

import asyncio
import logging
import random
import sys
from collections import Counter

import numpy as np
from in_process import STORE, bench_on
from live import one

from hire.controlplane.p4runtime.entries import ADMISSION, BASE_TABLES, Admit
from hire.controlplane.p4runtime.session import SwitchError
from hire.scheduler.model.pools import SRAM
from hire.scheduler.requests.parsing import parse_request

STEPS = 8
KINDS = [
    ("coordinator", "netchain"),
    ("cache", "netcache"),
    ("aggregator", "sharp"),
    ("replicator", "hovercraft"),
]


def faulty(draw, happened):
    """Spoils the next few writes: one update refused, nothing written, or all written and the answer lost."""
    left = draw.randint(1, 3)

    async def interfere(switch, request, write):
        nonlocal left
        if not left or not request.updates or draw.random() < 0.5:
            return await write(request)
        left -= 1
        happened[fault := draw.choice(["refused write", "lost write", "lost answer"])] += 1
        if fault == "refused write":
            del request.updates[-1]
            return await write(request) | {len(request.updates): "UNKNOWN: table full"}
        if fault == "lost answer":
            await write(request)
        raise SwitchError(f"{switch} did not answer")

    return interfere


async def disagreement(bench, acknowledged):
    """Compares the journal, the ledger, the switches and the hosts, each worked out on its own."""
    controller, records = bench.controller, bench.journal()
    if not records.keys() == acknowledged == controller.scheduler.requests.keys():
        return f"requests: {sorted(records)}, acknowledged {sorted(acknowledged)}"
    ledger = controller.scheduler.cluster
    page_size = ledger.switches.page_size
    instances, pages, tasks = [set() for _ in page_size], np.zeros_like(page_size), set()
    for name, record in records.items():
        state = controller.scheduler.requests[name]
        if record.assignments != state.assignments or (state.phase == "placed") != bool(record.instances):
            return f"{name} is {state.phase} at {state.assignments}, but the journal has {record}"
        for composite, instance in record.instances.items():
            placed = record.assignments[composite]
            need = (
                parse_request(record.request, STORE)
                .composites[composite]
                .implementations[placed.implementation]
            )
            tasks.update(instance.task_ids)
            for switch in placed.switches:
                instances[switch].add((instance.id, instance.token))
                pages[switch] += -(-(placed.sram or need.switches.demand[SRAM]) // page_size[switch])
    if (pages * page_size != (ledger.switch_capacity - ledger.switch_free)[:, SRAM]).any():
        return "the ledger's SRAM is not the journal's"
    if tasks != bench.agent.tasks.keys() or bench.agent.ended:
        return "the hosts' tasks are not the journal's"
    for i, switch in enumerate(controller.switch_manager.switches):
        actual = await switch.read()
        admitted = {
            key.match
            for key, action in actual.items()
            if key.table == ADMISSION and Admit(*action.arguments).open
        }
        mapped = {action.arguments for key, action in actual.items() if key.table == "pages"}
        idle = all(key.table in BASE_TABLES for key in actual)
        if (
            actual != switch.desired
            or admitted != instances[i]
            or len(mapped) != pages[i]
            or idle == bool(admitted)
        ):
            return f"{switch.name} does not hold what the journal says"
    return None


async def agree(bench, acknowledged):
    problem = "it did not settle"
    try:
        async with asyncio.timeout(40):
            while problem:
                await asyncio.sleep(0.02)
                await bench.settle()
                try:
                    problem = await disagreement(bench, acknowledged)
                except SwitchError as error:
                    problem = str(error)
    except TimeoutError:
        raise AssertionError(problem) from None


async def run(seed):
    draw, happened, acknowledged, leaving = random.Random(seed), Counter(), set(), set()
    async with bench_on() as bench:
        for step in range(STEPS):
            action = draw.choice(["submit"] * 4 + ["cancel", "cancel", "kill", "restart", "faults", "faults"])
            happened[action] += 1
            if action == "submit":
                template, service = draw.choice(KINDS)
                flavors = {service: {"switches": draw.randint(1, 3), "sram": f"{draw.choice([1, 2, 12])}MB"}}
                await bench.submit(one(f"r{step}", template, flavors | draw.choice([{}, {"server": {}}])))
                acknowledged.add(f"r{step}")
            elif action == "cancel" and acknowledged:
                acknowledged.remove(name := draw.choice(sorted(acknowledged)))
                leaving.add(asyncio.create_task(bench.controller.cancel(name)))
                await asyncio.sleep(0)
            elif action == "kill":
                await bench.kill_controller()
                bench.interfere = None
                await bench.start_controller()
            elif action == "restart":
                device = draw.choice(list(bench.fabric.devices.values()))
                await device.stop()
                await asyncio.sleep(draw.choice([0, 0, 0.5]))
                await device.start()
            elif action == "faults":
                bench.interfere = faulty(draw, happened)
            # Half of the steps land in the middle of what the last one began.
            await (agree(bench, acknowledged) if draw.random() < 0.5 else asyncio.sleep(draw.random() / 50))
        await agree(bench, acknowledged)
        for cancellation in leaving:
            cancellation.cancel()
    return happened


if __name__ == "__main__":
    logging.disable()
    total, failed = Counter(), 0
    seeds = range(*map(int, sys.argv[1:]))
    for seed in seeds:
        try:
            total += asyncio.run(run(seed))
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {error!r}", flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} sequences agreed, with {dict(total)}")
    sys.exit(bool(failed))
