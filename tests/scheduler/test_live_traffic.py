import copy

import pytest

import hire
from hire.common.errors import InputError
from hire.controlplane.lifecycle.load import LoadMonitor, Sample
from hire.scheduler.framework.loading import PolicyChoice, load_policy
from hire.scheduler.live.recording import RecordingScheduler, opening_line, replay
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.model.traffic import Traffic
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request
from hire.topologies.routes import Routes
from hire.topologies.speeds import Shaping

STORE = load_compstore()
TOPOLOGY = STORE.topology("leaf-spine:2,2,2")
TRAIN = {
    "name": "train",
    "composites": {
        "workers": {
            "template": "server",
            "implementations": {"server": {"containers": 4, "spread": "server"}},
        },
        "sums": {
            "template": "aggregator",
            "implementations": {"sharp": {}, "daiet": {}, "server": {"algorithm": "ring"}},
            "traffic": {"pattern": "Allreduce", "steps": 10, "bytes": "1MB", "overlap": "50%"},
        },
    },
    "connections": [["workers", "sums"]],
}


def recording(policy="hire-plus"):
    lines = [opening_line(TOPOLOGY, STORE, PolicyChoice(policy))]
    return RecordingScheduler(TOPOLOGY, STORE, load_policy(policy), lambda _: None, lines.append), lines


def settle(scheduler):
    while scheduler.next_round is not None:
        scheduler.round(scheduler.next_round)


@pytest.mark.parametrize("replaced", [[], ["workers"], ["sums"], ["workers", "sums"]])
def test_traffic_joins_the_groups_that_a_request_holds_now(replaced):
    scheduler, _ = recording("least-loaded")
    state = scheduler.submit(parse_request(TRAIN, STORE), 0)
    settle(scheduler)
    scheduler.could_replace("train", "sums")
    scheduler.replace("train", replaced, 1, {}) if replaced else None
    settle(scheduler)
    (workers,), sums = state.held["workers"].groups, state.held["sums"]
    assert {e.traffic for e in workers.exchanges} == {Traffic("allreduce", 10, 10**6, 0.5)}
    assert [(e.in_ring, e.offload and e.offload.shape) for e in workers.exchanges] == [
        (True, None),
        (False, "tree"),
    ]
    (running,) = (e for e in workers.exchanges if e.materialised)
    assert running.groups == [workers, *sums.groups] and sums.groups[0].exchanges == (running,)


def test_a_plan_says_which_service_does_not_serve_the_pattern():
    request = copy.deepcopy(TRAIN)
    request["composites"]["sums"]["implementations"] = ["daiet"]
    (planned,) = hire.plan([request])["requests"]
    assert planned["reason"] == "sums: daiet cannot run: it does not serve the pattern allreduce"
    with pytest.raises(InputError, match="connect this composite"):
        hire.plan([TRAIN | {"connections": []}])


def test_changes_of_the_links_are_recorded_and_replayed():
    scheduler, lines = recording()
    for loads, broken in (({}, []), ({0: 0.5}, []), ({0: 0.5}, []), ({3: 0.25}, [1])):
        scheduler.measure_links(loads, broken, 0)
    assert len(lines) == 3
    cluster = replay(lines).scheduler.cluster
    assert (cluster.link_loads[1, 1], cluster.link_loads.sum(), cluster.broken_links) == (0.25, 0.25, {1})


def pinned():
    """Workers on the two servers of the second leaf, and their sums on the first leaf."""
    request = copy.deepcopy(TRAIN)
    hosts = [server.name for server in TOPOLOGY.servers[2:]]
    request["composites"]["workers"]["implementations"]["server"] |= {"containers": 2, "hosts": hosts}
    request["composites"]["sums"]["implementations"] = {"server": {"hosts": TOPOLOGY.servers[0].name}}
    return parse_request(request | {"duration": "10s"}, STORE)


def spines(state, source):
    return [route.switches[1] for route in state.assignments["sums"].paths if route.switches[0] == source]


@pytest.mark.parametrize(
    ("busy", "broken", "up", "down"),
    [
        (None, None, [0, 1], [0, 1]),
        (0, None, [1, 1], [0, 1]),
        (1, None, [0, 0], [0, 1]),
        (1, 0, [1, 1], [1, 1]),
    ],
)
def test_paths_keep_off_loaded_and_broken_links_and_replay(busy, broken, up, down):
    scheduler, lines = recording()
    near, far = TOPOLOGY.racks[[2, 0]].tolist()
    uplinks = [channel for channel, _ in Routes(TOPOLOGY).hops_towards(near, far)]
    loads = {} if busy is None else {uplinks[busy]: 0.9}
    scheduler.measure_links(loads, [] if broken is None else [uplinks[broken] // 2], 0)
    state = scheduler.submit(pinned(), 0)
    settle(scheduler)
    assert (spines(state, near), spines(state, far)) == (up, down)
    assert not replay(lines).differences
    assert bool(replay(line for line in lines if '"links", "now"' not in line).differences) == bool(loads)


def test_paths_follow_workers_that_are_placed_anew():
    scheduler, _ = recording()
    request = copy.deepcopy(TRAIN)
    request["composites"]["workers"]["implementations"]["server"]["containers"] = 3
    state = scheduler.submit(parse_request(request | {"name": "a"}, STORE), 0)
    settle(scheduler)
    for gone in range(4):
        scheduler.cordon([], [gone], 1)
        scheduler.replace("a", ["workers"], 1, {})
        settle(scheduler)
        ends = {
            end - len(TOPOLOGY.switches) for route in state.assignments["sums"].paths for end in route[:2]
        }
        assert gone not in ends and ends & set(state.assignments["workers"].servers)


class Astray:
    def __init__(self, route):
        self.route, self.placer = route, load_policy("least-loaded")
        self.event_listeners = [self.placer]

    def round(self, cluster, pending, now):
        decisions = self.placer.round(cluster, pending, now)
        decisions.paths[pending[0].groups[0].exchanges[0]] = [self.route]
        return decisions


@pytest.mark.parametrize(
    "route", [(4, 6, (2, 3)), (4, 6, (2, 0, 3, 1, 3)), (6, 4, (2, 0, 3)), (4, 9, (2,)), (4, 6, ())]
)
def test_a_path_that_is_not_a_shortest_one_is_the_policys_failure(route):
    (planned,) = hire.plan([TRAIN], "leaf-spine:2,2,2", policy=Astray(route))["requests"]
    assert "is not a shortest path" in planned["error"]
    assert (
        hire.plan([TRAIN], "leaf-spine:2,2,2", policy=Astray((4, 6, (2, 0, 3))))["requests"][0]["error"]
        is None
    )


def test_counters_become_the_loads_of_channels():
    topology = TOPOLOGY.shaped(Shaping.from_flags("8Mbit", None, None))
    monitor, (trunk, *_, host) = LoadMonitor(topology, None, None), topology.link_names
    for at, counts in ((0, (0, 0, 0)), (1, None), (2, (100, 500_000, 3_000_000))):
        ways = dict(zip((trunk, trunk[::-1], host), counts, strict=True)) if counts else {}
        assert monitor.link_loads() == {}
        monitor.samples.append(Sample(at, ways, {}))
    assert monitor.link_loads() == {1: 0.25, 2 * len(topology.link_names) - 2: 1}


def test_a_composite_is_placed_again_beside_those_that_talk_to_it():
    web = {"template": "server", "implementations": {"server": {"containers": 4, "cpu": 2}}}
    composites = {"web": web, "cache": {"template": "cache", "implementations": ["netcache"]}}
    scheduler, _ = recording()
    request = {"name": "shop", "composites": composites, "connections": [["web", "cache"]]}
    state = scheduler.submit(parse_request(request, STORE), 0)
    settle(scheduler)
    scheduler.replace("shop", ["cache"], 1, {})
    settle(scheduler)
    assert state.assignments["cache"].switches == (TOPOLOGY.racks[state.assignments["web"].servers[0]],)


def test_a_tree_is_still_chosen_when_its_traffic_must_go_round_a_broken_link():
    topology = STORE.topology("triangle").shaped(Shaping.from_flags("8Mbit", None, None))
    scheduler = LiveScheduler(topology, STORE, load_policy("hire-plus"))
    scheduler.measure_links({}, [0], 0)
    request = copy.deepcopy(TRAIN)
    request["composites"]["workers"]["implementations"]["server"]["containers"] = len(topology.racks)
    request["composites"]["sums"]["implementations"] = {"sharp": {}, "server": {"containers": 1}}
    state = scheduler.submit(parse_request(request, STORE), 0)
    settle(scheduler)
    assert state.assignments["sums"].implementation == "sharp"
