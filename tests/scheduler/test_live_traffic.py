import copy

import pytest

import hire
from hire.common.errors import InputError
from hire.scheduler.framework.loading import PolicyChoice, load_policy
from hire.scheduler.live.recording import RecordingScheduler, opening_line, replay
from hire.scheduler.model.traffic import Traffic
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request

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
