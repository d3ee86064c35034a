"""Resizing by measured use, with no clock. A switch has 22 MB, and a cache starts with 6."""

import pytest
from live import one

import hire
from hire.common.errors import InputError
from hire.p4src.wire import Record
from hire.scheduler.framework.loading import PolicyChoice, load_policy
from hire.scheduler.live.explanation import explain
from hire.scheduler.live.recording import RecordingScheduler, opening_line, replay
from hire.scheduler.model.decisions import MOVE_GAP_MS
from hire.scheduler.model.memory import SramUse
from hire.scheduler.requests.compstore import extend, load_compstore
from hire.scheduler.requests.parsing import parse_request
from hire.services.cache.driver import NetCache
from hire.services.driver import Reading

MB = 10**6
FULL, BUSY, IDLE = SramUse(1, True, False), SramUse(0.6, False, True), SramUse(0, False, True)


class Run:
    def __init__(self, added=None, **options):
        self.store = extend(load_compstore(), added) if added else load_compstore()
        topology, self.now = self.store.topology("single"), 0
        self.lines = [opening_line(topology, self.store, PolicyChoice("hire-plus", options))]
        policy = load_policy("hire-plus", options)
        self.live = RecordingScheduler(topology, self.store, policy, lambda _: None, self.lines.append)

    def wait(self, ms=3 * MOVE_GAP_MS):
        live, end = self.live, self.now + ms
        while (due := min({live.next_round, live.wake_at, end} - {None})) < end:
            self.now = max(self.now, due)
            outcome = live.round(self.now)
            assert not outcome.failures
            for state, _ in outcome.moved:
                live.pin(state.request.name, (), self.now)
        self.now = end

    def submit(self, document):
        state = self.live.submit(parse_request(document, self.store), self.now)
        self.wait()
        return state

    def use(self, name, use, **wait):
        self.live.measure_sram(name, "x", use, self.now)
        self.wait(**wait)
        return self.sram(name)

    def sram(self, name):
        return self.live.requests[name].held["x"].groups[0].demand[1] / MB


def cache(name="a", **parameters):
    return one(name, "cache", {"netcache": parameters})


def tree(sram, name="b"):
    return one(name, "aggregator", {"sharp": {"sram": sram}})


@pytest.mark.parametrize(
    ("parameters", "beside", "sizes"),
    [
        ({}, "1MB", [12, 12]),
        ({"sram": "2MB", "max-sram": "7MB"}, "1MB", [4, 7]),
        ({"max-sram": "30MB"}, "1MB", [12, 21]),
        ({"max-sram": "4MB"}, "1MB", [4, 4]),
        ({}, "14MB", [8, 8]),
        ({}, "15MB", [6, 6]),
    ],
)
def test_a_full_instance_doubles_within_its_bounds_and_the_room(parameters, beside, sizes):
    run = Run()
    run.submit(cache(**parameters))
    run.submit(tree(beside))
    assert [run.use("a", FULL), run.use("a", FULL)] == sizes
    assert not replay(run.lines).differences


def test_growth_keeps_the_rate_limit_and_is_explained():
    run = Run()
    state = run.submit(cache(**{"sram": "1MB", "max-sram": "9MB"}))
    assert [run.use("a", FULL, ms=MOVE_GAP_MS // 2), run.use("a", FULL, ms=MOVE_GAP_MS // 2)] == [2, 2]
    run.wait()
    first, second = state.moves
    assert (run.sram("a"), second.at - first.at) == (4, MOVE_GAP_MS)
    assert "it was full, and its switches had room: its SRAM went from 2MB to 4MB" in str(
        explain(run.live, state)
    )


@pytest.mark.parametrize(
    ("document", "setting", "size"),
    [
        (cache(sram="6MB"), {}, 6),
        (cache() | {"movable": False}, {}, 6),
        (cache(), {"sizing": False}, 6),
        (cache(), {"added": {"default-quota": {"sram": "9MB"}}}, 9),
    ],
)
def test_what_holds_growth_back(document, setting, size):
    run = Run(**setting)
    run.submit(document)
    assert run.use("a", FULL) == size


@pytest.mark.parametrize(
    ("use", "wanted", "size", "phase"),
    [
        (IDLE, "16MB", 6, "placed"),
        (IDLE, "18MB", 1.5, "placed"),
        (IDLE, "21MB", 6, "pending"),
        (IDLE._replace(settled=False), "18MB", 6, "pending"),
        (IDLE._replace(share=0.2), "18MB", 3.75, "placed"),
        (IDLE._replace(share=0.25), "18MB", 6, "pending"),
        (BUSY, "17MB", 6, "pending"),
    ],
)
def test_an_instance_shrinks_only_if_that_lets_another_in_and_keeps_thrice_its_use(use, wanted, size, phase):
    run = Run()
    run.submit(cache())
    assert run.use("a", use) == 6
    assert (run.submit(tree(wanted)).phase, run.sram("a")) == (phase, size)
    assert not replay(run.lines).differences


def test_one_idle_instance_is_shrunk_for_a_full_one_and_regains_its_size_when_it_is_used():
    run = Run()
    for document in (cache("a"), cache("b"), cache("c"), tree("4MB", "d")):
        run.submit(document)
    for name, use in (("a", IDLE._replace(share=0.2)), ("b", IDLE), ("c", FULL)):
        run.use(name, use)
    assert list(map(run.sram, "abc")) == [6, 1.5, 10.5]
    run.live.cancel("c", run.now)
    assert run.use("b", BUSY) == 6


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (cache(**{"min-sram": "2MB", "max-sram": "1MB"}), "more than max-sram"),
        (cache(**{"sram": "3MB", "max-sram": "2MB"}), "between min-sram and max-sram"),
        (cache(**{"max-sram": "9MB"}) | {"movable": False}, "takes no min-sram"),
    ],
)
def test_bounds_that_cannot_hold_are_refused(document, message):
    with pytest.raises(InputError, match=message):
        hire.plan([document])


@pytest.mark.parametrize(
    ("hits", "misses", "writes", "use"),
    [(50, 50, 0, (80, True)), (95, 5, 0, (80, False)), (0, 0, 500, (80, False)), (3, 4, 0, (7, False))],
)
def test_a_cache_is_full_only_while_reads_miss(hits, misses, writes, use):
    packets = {"answered": hits, "forwarded": misses + writes}
    reading = Reading(100, 80, packets, Record(version=1000 + hits + misses), Record(version=1000))
    assert NetCache().memory_use(reading) == use
