"""The life of requests that have commands, against a pretend host agent."""

import asyncio
from dataclasses import replace

from in_process import QUICK, bench_on
from live import job

from hire.controlplane.http.reports import named_status, status
from hire.controlplane.lifecycle import history
from hire.controlplane.lifecycle.containers import MOST_FAILURES
from hire.hosts.container import LOST, Exit

TIMING = replace(QUICK, tick=0.01, longest_retry=0.02, linger=0.05)
SUCCESS, FAILURE = Exit(0, "ended with status 0"), Exit(3, "ended with status 3")


def scenario(test):
    async def run():
        async with bench_on("single", timing=TIMING) as bench:
            await test(bench)

    return lambda: asyncio.run(run())


def running(bench):
    """By rank, the id of its run."""
    return {
        bench.agent.runs[task].rank: task for task, ending in bench.agent.containers.items() if not ending
    }


async def started(bench, runs):
    await bench.until(lambda: len(bench.agent.runs) == runs and bench.controller.settled)
    return running(bench)


async def ending(bench, name="job"):
    await bench.until(lambda: bench.controller.ended(name))
    return bench.controller.ended(name)


def fates(described):
    return [(each["state"], each["restarts"]) for each in described["composites"]["x"]["containers"]]


@scenario
async def test_it_succeeds_frees_its_switch_and_runs_once_through_restarts_of_the_controller(bench):
    request = job("job", ["work"], containers=2) | {"connections": [["x", "sums"]]}
    request["composites"]["sums"] = {"template": "aggregator", "implementations": ["sharp"]}
    await bench.submit(request)
    tasks = await started(bench, 2)
    assert [bench.agent.runs[tasks[rank]].seats for rank in (0, 1)] == [{"sums": 0}, {"sums": 1}]
    assert [switch["instances"] for switch in status(bench.controller)["switches"].values()] == [1]
    for rank in (0, 1):
        await bench.kill_controller()
        bench.agent.containers[tasks[rank]] = SUCCESS
        await bench.start_controller()
        await bench.until(lambda rank=rank: tasks[rank] not in bench.agent.containers)
    ended = await ending(bench)
    assert (ended["state"], fates(ended), len(bench.agent.runs)) == ("succeeded", [("succeeded", 0)] * 2, 2)
    await bench.kill_controller()
    await bench.start_controller()
    report = status(bench.controller)
    assert (report["requests"], report["history"]) == ([], [ended])
    assert [switch["instances"] for switch in report["switches"].values()] == [0]
    assert all(server["free"] == server["capacity"] for server in report["servers"].values())


@scenario
async def test_one_failure_fails_the_request_and_stops_the_others(bench):
    await bench.submit(job("job", ["work"], containers=2))
    bench.agent.containers[(await started(bench, 2))[1]] = FAILURE
    ended = await ending(bench)
    assert (ended["state"], ended["reason"]) == ("failed", "x[1] ended with status 3")
    assert (fates(ended), bench.agent.containers) == ([("stopped", 0), ("failed", 0)], {})


@scenario
async def test_on_failure_gives_up_on_a_crash_loop_and_always_does_not(bench):
    await bench.submit(job("job", ["work"], restart="on-failure"))
    for run in range(1, MOST_FAILURES + 1):
        bench.agent.containers[(await started(bench, run))[0]] = FAILURE
    assert (await ending(bench))["reason"] == "x[0] ended with status 3, 6 times in a row"
    await bench.submit(job("job", ["work"], restart="always"))
    for run in range(MOST_FAILURES + 1, 2 * MOST_FAILURES + 1):
        bench.agent.containers[(await started(bench, run))[0]] = SUCCESS
    await started(bench, 2 * MOST_FAILURES + 1)
    described = named_status(bench.controller, "job")
    assert (described["live"], fates(described)) == (False, [("running", MOST_FAILURES)])
    assert described["reason"] == "crash loop: x[0] ended with status 0, 6 times in a row"
    assert status(bench.controller)["history"] == []


@scenario
async def test_a_dead_host_restarts_the_unfinished_ranks_and_is_not_their_failure(bench):
    await bench.submit(job("job", ["work"], containers=3, spread="server"))
    tasks = await started(bench, 3)
    dead = bench.agent.runs[tasks[0]].host
    bench.agent.dead_hosts.add(dead)
    bench.agent.containers |= {tasks[0]: LOST, tasks[1]: FAILURE, tasks[2]: SUCCESS}
    again = [bench.agent.runs[task] for task in (await started(bench, 5)).values()]
    assert [(spec.rank, spec.restarts, dead in spec.hosts["x"]) for spec in again] == [
        (0, 1, False),
        (1, 1, False),
    ]
    assert fates(named_status(bench.controller, "job")) == [("running", 1), ("running", 1), ("succeeded", 0)]


def test_the_history_keeps_only_the_latest_and_their_logs(monkeypatch):
    monkeypatch.setattr(history, "HISTORY_KEPT", 2)

    async def test(bench):
        for name in "abc":
            await bench.submit(job(name, ["work"]) | {"duration": "1ms"})
            assert (await ending(bench, name))["state"] == "expired"
        logs = bench.options.journal.with_name("logs")
        assert [each["name"] for each in status(bench.controller)["history"]] == ["b", "c"]
        await bench.controller.cancel("b")
        assert ([folder.name for folder in logs.iterdir()], bench.agent.containers) == (["c"], {})

    scenario(test)()
