from collections import Counter

import pytest
from rows import trace_of
from tiny import MB, STORE

from hire.common.errors import InputError
from hire.sim.models.inc import trace_jobs


def jobs_of(*rows, **options):
    return list(trace_jobs(trace_of(*rows), STORE, **options))


def many(count, **row):
    return [{"job": f"j{i}", **row} for i in range(count)]


def links(job):
    return {group.name: [other.name for other in group.links] for group in job.groups if group.links}


def test_jobs_come_in_order_of_arrival_with_their_scattered_rows():
    jobs = jobs_of({"job": "b", "arrival": 9}, {"job": "a", "arrival": 5}, {"job": "b", "arrival": 2}, mu=0)
    assert [(job.name, job.arrival, [g.name for g in job.groups]) for job in jobs] == [
        ("b", 2, ["g2", "g0"]),
        ("a", 5, ["g1"]),
    ]


@pytest.mark.parametrize("mu", [0, 0.05, 0.5, 1])
def test_the_share_of_jobs_with_inc_stays_near_mu(mu):
    share = sum(bool(job.composites) for job in jobs_of(*many(300), mu=mu)) / 300
    assert share == pytest.approx(mu, abs=0.024 if 0 < mu < 1 else 0)


def test_resident_jobs_get_none():
    assert not jobs_of({"resident": True})[0].composites


@pytest.mark.parametrize(("groups", "composites"), [(1, 1), (2, 1), (3, 2), (20, 7)])
def test_the_earliest_35_per_cent_of_groups_become_composites(groups, composites):
    (job,) = jobs_of(*({"arrival": 100 - i} for i in range(groups)))
    assert [c.name for c in job.composites] == [f"g{groups - 1 - i}" for i in range(composites)]


def test_eight_services_take_turns():
    used = Counter(job.composites[0].flavors[1].name for job in jobs_of(*many(80)))
    assert used == dict.fromkeys(set(STORE.services) - {"daiet"}, 10)


@pytest.mark.parametrize(
    ("service", "tasks", "switches"),
    [
        ("sharp", 2, [1]),
        ("sharp", 20, [3, 1, 1]),
        ("sharp", 21, [4] + [1] * 6),
        ("sharp", 2000, [8] + [1] * 14),
        ("netcache", 1, [3]),
        ("distcache", 100, [5]),
        ("netchain", 2400, [7]),
        ("harmonia", 17_999, [1]),
        ("r2p2", 18_000, [2]),
    ],
)
def test_switch_tasks(service, tasks, switches):
    (job,) = jobs_of({"tasks": tasks}, services=[service])
    assert [group.count for group in job.groups if group.service is not None] == switches


def test_demands_span_the_published_ranges_and_savings_stay_within_a_tenth():
    flavors = [job.composites[0].flavors[1] for job in jobs_of(*many(300, tasks=50), services=["netchain"])]
    stages, sram, recirculation = map(set, zip(*(flavor.groups[1].demand for flavor in flavors), strict=True))
    assert (stages, sram) == (set(range(9)), {size * MB for size in range(6, 12)})
    assert recirculation == set(range(0, 1001, 100))
    assert {flavor.groups[0].count for flavor in flavors} == {46, 47, 48, 49, 50}
    assert all(900 <= flavor.groups[0].duration == flavor.groups[1].duration <= 1000 for flavor in flavors)


def test_r2p2_takes_fewer_stages_than_it_has_servers():
    assert {job.groups[2].demand[0] for job in jobs_of(*many(50, tasks=4), services=["r2p2"])} == {1, 2, 3}


def test_a_group_that_never_ends_has_variants_that_never_end():
    assert {group.duration for group in jobs_of({"duration": None})[0].groups} == {None}


@pytest.mark.parametrize(
    ("service", "entry", "exit_"),
    [("netcache", "1", "1"), ("netchain", "servers", "servers"), ("sharp", "servers", "1")],
)
def test_links_enter_and_leave_a_composite_by_its_shape(service, entry, exit_):
    (job,) = jobs_of({}, {"parents": ["g0", "gone"]}, {"parents": ["g1"]}, services=[service])
    found = links(job)
    assert found["g0"] == found[f"g0/{service}/{exit_}"][-2:] == ["g1", f"g1/{service}/{entry}"]
    assert [name for name, others in found.items() if "g2" in others] == ["g1", f"g1/{service}/{exit_}"]


def test_a_tree_links_parents_to_children_and_servers_to_leaves():
    (job,) = jobs_of({"tasks": 21}, services=["sharp"])
    found = {
        name.split("/")[-1]: "".join(other[-1] for other in others) for name, others in links(job).items()
    }
    assert found == {"servers": "4567", "1": "23", "2": "45", "3": "67"}


def test_a_misspelt_service_is_named():
    with pytest.raises(InputError, match="did you mean 'netchain'"):
        jobs_of({}, services=["netchian"])
