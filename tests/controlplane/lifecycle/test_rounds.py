"""The controller under a policy that is slow, endless or broken, and under a slow exact search."""

import asyncio
import threading
from dataclasses import replace

import pytest
from faulty_policy import Faulty
from in_process import QUICK, bench_on
from live import ROOT, one

from hire.controlplane.http import reports
from hire.scheduler.live import replicas, screening
from hire.scheduler.live.recording import replay
from hire.scheduler.live.report import report

FILE = ROOT / "tests/support/faulty_policy.py"
STEADY = replace(QUICK, grace=60, audit=60)


def chain(name):
    return one(name, "coordinator", {"netchain": {"ft": 0}})


def live(bench):
    return [request["name"] for request in reports.status(bench.controller)["requests"] if request["live"]]


async def restart(bench, **options):
    await bench.kill_controller()
    bench.options = replace(bench.options, **options)
    await bench.start_controller()


def assert_replays(bench):
    played = replay(bench.options.record.read_text().splitlines())
    assert (played.differences, report(played.scheduler)) == ([], report(bench.controller.scheduler))


@pytest.mark.parametrize("name", ["raises", "endless", "endless-arrival"])
def test_the_request_is_set_aside_at_each_start_and_can_be_cancelled(name, tmp_path):
    async def scenario():
        async with bench_on(policy=FILE, timing=STEADY) as bench:
            await bench.submit(chain("good"))
            await bench.settle()
            await restart(bench, policy_timeout=0.8, record=tmp_path / "run.jsonl")
            await bench.submit(chain(name))
            for _ in range(2):
                await bench.settle()
                error = bench.controller.reconciler(name).state.error
                assert ("ZeroDivisionError" if name == "raises" else "within 0.8 s") in error
                assert live(bench) == ["good"]
                assert_replays(bench)
                await restart(bench)
            await bench.controller.cancel(name)
            assert list(bench.journal()) == ["good"]
            await bench.until(lambda: not [t for t in threading.enumerate() if t.name == "scheduling"])

    asyncio.run(scenario())


def test_all_else_goes_on_during_a_slow_round_and_it_still_replays(tmp_path):
    async def scenario():
        async with bench_on(policy=Faulty, timing=STEADY) as bench:
            await restart(bench, record=tmp_path / "run.jsonl")
            controller = bench.controller
            await bench.submit(chain("old"))
            await bench.settle()
            await bench.submit(chain("slow"))
            await bench.until(Faulty.entered.is_set)

            assert await bench.submit(chain("new"))
            await controller.drain("s2", True)
            leaving = asyncio.create_task(controller.cancel("old"))
            await bench.until(lambda: not controller.deployer.deployments)
            assert "drops" in (await reports.measured_status(controller))["switches"]["s3"]
            assert (live(bench), controller.is_settled("slow")) == ([], False)

            Faulty.release.set()
            await leaving
            await bench.until(lambda: live(bench) == ["slow", "new"] and controller.settled)
            assert controller.scheduler.cordoned_switches == {1}
            return bench.options.record.read_text().splitlines(), report(controller.scheduler)

    Faulty.entered.clear()
    Faulty.release.clear()
    lines, reported = asyncio.run(scenario())
    (tmp_path / "same.py").write_text("from faulty_policy import Faulty\nclass Same(Faulty): pass\n")
    played = replay([lines[0].replace('"Faulty"', f'"{tmp_path}/same.py"'), *lines[1:]])
    assert (played.differences, report(played.scheduler)) == ([], reported)


@pytest.mark.parametrize("caller", [screening, replicas], ids=["on submission", "in a round"])
def test_the_switches_are_served_during_an_exact_search(caller, monkeypatch):
    entered, release, pack = threading.Event(), threading.Event(), caller.pack

    def slow_pack(job, cluster):
        entered.set()
        assert release.wait(60)
        return pack(job, cluster)

    async def scenario():
        async with bench_on(timing=STEADY) as bench:
            submission = asyncio.create_task(bench.submit(chain("hard")))
            await bench.until(entered.is_set)
            assert await bench.controller.switch_manager.switches[0].read()
            release.set()
            await submission
            await bench.until(lambda: live(bench) == ["hard"])

    monkeypatch.setattr(caller, "pack", slow_pack)
    asyncio.run(scenario())
