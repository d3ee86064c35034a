import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from live import RACK_SERVICES, one

import hire
from hire.common.errors import InputError
from hire.scheduler.framework.loading import PolicyChoice, load_policy
from hire.scheduler.live.explanation import explain
from hire.scheduler.live.recording import RecordingScheduler, opening_line, replay
from hire.scheduler.live.scheduler import HOLD_MS, LiveScheduler
from hire.scheduler.model.decisions import Decisions, Placement
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request

STORE = load_compstore()
POLICIES = ["hire", "hire-plus", "hire-simple", "k8", "yarn-timeout", "sparrow", "coco"]


def scheduler_on(spec, policy="hire", **options):
    return LiveScheduler(
        STORE.topology(spec), STORE, load_policy(policy) if isinstance(policy, str) else policy, **options
    )


def submit(scheduler, document, now=0):
    return scheduler.submit(parse_request(document, STORE), now)


def settle(scheduler, now=0):
    while scheduler.next_round is not None:
        scheduler.round(now := max(now, scheduler.next_round))
        assert now < 10**7, "it does not settle"
    return now


def cache(name, sram, fallback=False, **more):
    return one(name, "cache", {"netcache": {"sram": sram, **more}} | ({"server": {}} if fallback else {}))


def several(name, *composites):
    return {
        "name": name,
        "composites": {f"c{i}": each["composites"]["x"] for i, each in enumerate(composites)},
    }


def containers(count, cpu):
    return one("", "server", {"server": {"containers": count, "cpu": cpu}})


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_places_a_request_within_its_constraints(policy):
    report = hire.plan([RACK_SERVICES], policy=policy)
    (shop,) = report["requests"]
    assert shop["state"] == "placed"
    for name, switches, servers in (("cache", 1, 2), ("locks", 3, 6)):
        composite = shop["composites"][name]
        if composite["implementation"] == "server":
            assert (composite["switches"], len(composite["servers"])) == ([], servers)
        else:
            assert len(set(composite["switches"])) == switches
            assert {report["switches"][switch]["tier"] for switch in composite["switches"]} == {"tor"}


@pytest.mark.parametrize("policy", ["hire", "hire-plus"])
def test_tenants_share_stages_until_one_must_run_on_servers_or_wait(policy):
    requests = [cache("a", "9MB"), cache("b", "9MB"), cache("c", "9MB", fallback=True), cache("d", "9MB")]
    report = hire.plan(requests, "single", policy=policy)
    flavors = [request["composites"]["x"]["implementation"] for request in report["requests"]]
    assert flavors == ["netcache", "netcache", "server", None]
    assert report["switches"]["s1"]["used"] == {"stages": 8, "sram_bytes": 18_000_000, "recirculation": 0}
    assert "short of SRAM" in report["requests"][2]["composites"]["x"]["reason"]
    assert (report["requests"][3]["state"], "short of SRAM" in report["requests"][3]["reason"]) == (
        "pending",
        True,
    )


def test_p4v_is_a_hard_constraint():
    (request,) = hire.plan([cache("a", "1MB", p4v=14, locality="core")], "mixed")["requests"]
    assert request["state"] == "rejected"
    (request,) = hire.plan([cache("a", "1MB", p4v=16, locality="core")], "mixed")["requests"]
    assert request["composites"]["x"]["switches"] == ["spine1"]


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (cache("r", "23MB"), "short of SRAM"),
        (cache("r", "1MB", switches=2), "the cluster has only 1"),
        (one("r", "coordinator", {"netchain": {"ft": 0, "tp": "9BQPS"}}), "tp is 4.5 times"),
        (several("r", containers(5, 60)), "with room for 4"),
        (several("r", cache("", "12MB"), cache("", "12MB")), "cannot hold them all"),
        (several("r", containers(3, 60), containers(3, 60)), "cannot hold them all"),
    ],
)
def test_what_can_never_fit_is_rejected_and_blocks_nobody(document, reason):
    never, other = hire.plan([document, cache("other", "22MB")], "single")["requests"]
    assert (never["state"], other["state"]) == ("rejected", "placed")
    assert reason in never["reason"]


def test_a_request_that_only_an_exact_search_can_pack_is_placed():
    tight = several("r", containers(4, 36), containers(4, 60))
    assert hire.plan([tight], "single")["requests"][0]["state"] == "placed"


def instances(scheduler):
    return scheduler.cluster.switches.service_tasks.sum(axis=0).tolist()


class Cornering:
    """Gives each job one task, and then no more."""

    def round(self, cluster, pending, now):
        fresh = [job.groups[0] for job in pending if not job.groups[0].started]
        placements = [Placement(group, np.array([i])) for i, group in enumerate(fresh)]
        return Decisions(placements, backoff_ms=0 if fresh else 25_000)


def test_two_partial_holds_cannot_deadlock_and_no_back_off_outlasts_the_timer():
    scheduler = scheduler_on("triangle", Cornering())
    first, second = (
        submit(scheduler, one(name, "coordinator", {"netchain": {"sram": "20MB"}})) for name in "ab"
    )
    scheduler.round(0)
    assert (first.phase, second.phase, instances(scheduler)) == (
        "pending",
        "pending",
        [1, 1, 0],
    )
    assert settle(scheduler) == HOLD_MS
    assert (first.phase, second.phase, instances(scheduler)) == (
        "placed",
        "pending",
        [1, 1, 1],
    )
    scheduler.cancel("a", HOLD_MS)
    settle(scheduler, HOLD_MS)
    assert second.phase == "placed"


def test_a_service_with_no_data_plane_is_never_chosen():
    scheduler = scheduler_on("single", cannot_run=lambda option: "no driver" if option.switches else None)
    alone, flexible = (
        submit(scheduler, cache("a", "1MB")),
        submit(scheduler, cache("b", "1MB", fallback=True)),
    )
    settle(scheduler)
    assert (alone.phase, flexible.assignments["x"].implementation) == ("rejected", "server")
    assert "no driver" in alone.reason


def test_the_same_request_twice_changes_nothing_and_another_of_that_name_is_refused():
    scheduler = scheduler_on("single")
    assert submit(scheduler, cache("a", "1MB")) is submit(scheduler, cache("a", "1000kB"))
    with pytest.raises(InputError, match="already named"):
        submit(scheduler, cache("a", "2MB"))


def test_a_tree_has_its_highest_switch_as_root_and_a_chain_takes_short_steps():
    report = hire.plan([one("t", "aggregator", {"sharp": {"switches": 5}})], "mixed")
    assert report["switches"][report["requests"][0]["composites"]["x"]["switches"][0]]["tier"] == "core"
    scheduler = scheduler_on("fat-tree:4")
    state = submit(scheduler, one("c", "coordinator", {"netchain": {"switches": 8, "locality": "tor"}}))
    settle(scheduler)
    chain = state.assignments["x"].switches
    assert scheduler.cluster.topology.distances[chain[:-1], chain[1:]].sum() == 4 * 2 + 3 * 4


@pytest.mark.parametrize("policy", ["hire", "hire-plus"])
def test_an_explanation_has_the_costs_and_what_the_nearest_switches_lack(policy):
    scheduler = scheduler_on("single", policy)
    placed = submit(scheduler, cache("a", "20MB"))
    now = settle(scheduler)
    fallen = submit(scheduler, cache("b", "6MB", fallback=True), now)
    settle(scheduler, now)
    costs = explain(scheduler, placed)["composites"]["x"]["costs"]
    assert any(cost["machine"] == "s1" and cost["terms"] for cost in costs)
    ((nearest,),) = [
        other["nearest"] for other in explain(scheduler, fallen)["composites"]["x"]["alternatives"]
    ]
    assert nearest["obstacles"] == ["short of SRAM"]
    assert (nearest["needs"]["sram_bytes"], nearest["free"]["sram_bytes"]) == (6_000_000, 2_000_000)


TEMPLATES = {
    service: name for name, template in STORE.templates.items() for service in template.implementations
}
composites = st.builds(
    lambda service, switches, sram, locality, cpu: one(
        "",
        TEMPLATES[service],
        {service: {"switches": switches, "sram": f"{sram}kB", "locality": locality}}
        | ({"server": {"containers": 2, "cpu": cpu}} if cpu else {}),
    ),
    st.sampled_from(sorted(TEMPLATES)),
    st.integers(1, 3),
    st.integers(1, 15_000),
    st.sampled_from(["any", "tor", "core"]),
    st.sampled_from([0, 1, 70]),
)
steps = st.one_of(
    st.lists(composites, min_size=1, max_size=3), st.sampled_from(["cancel", "wait", "cordon", "move"])
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(steps, max_size=12), st.sampled_from(POLICIES))
def test_the_ledger_is_never_overdrawn_and_empties_and_a_recording_replays(script, policy):
    topology = STORE.topology("mixed")
    lines = [opening_line(topology, STORE, PolicyChoice(policy))]
    scheduler = RecordingScheduler(topology, STORE, load_policy(policy), lambda _: None, lines.append)
    cluster, now = scheduler.cluster, 0
    for number, step in enumerate(script):
        oldest = next(iter(scheduler.requests), None)
        if isinstance(step, list):
            submit(scheduler, several(f"r{number}", *step), now)
        elif step == "cordon":
            scheduler.cordon({number % 5}, {number % 6}, now)
        elif step == "wait":
            now = settle(scheduler, now)
        elif oldest and step == "cancel":
            scheduler.cancel(oldest, now)
        elif oldest:
            scheduler.replace(oldest, ["c0"], now, {number % 5: "refused"})
        for state in scheduler.round(now := now + 1).completed:
            assert state.assignments.keys() == state.request.composites.keys()
            assert all(len(set(a.switches)) == len(a.switches) for a in state.assignments.values())
        assert min(cluster.switch_free.min(), cluster.server_free.min()) >= 0
    now = settle(scheduler, now)
    assert replay(lines).differences == []
    scheduler.cordon((), (), now)
    for name in list(scheduler.requests):
        scheduler.cancel(name, now)
    assert (cluster.switch_free == cluster.switch_capacity).all()
    assert (cluster.server_free == cluster.server_capacity).all()


def test_a_replay_notices_a_placement_that_differs():
    topology = STORE.topology("triangle")
    lines = [opening_line(topology, STORE, PolicyChoice("hire"))]
    scheduler = RecordingScheduler(topology, STORE, load_policy("hire"), lambda _: None, lines.append)
    submit(scheduler, cache("a", "1MB"))
    settle(scheduler)
    last = json.loads(lines[-1])
    last["placed"]["a"]["x"]["switches"][0] += 1
    assert [difference["line"] for difference in replay([*lines[:-1], json.dumps(last)]).differences] == [
        len(lines)
    ]
