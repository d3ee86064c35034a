from contextlib import suppress

import numpy as np
import pytest
from tiny import (
    GB,
    MB,
    SERVICES,
    cluster_of,
    on_servers,
    on_switches,
    random_cluster,
    random_job,
    release_some,
)

from hire.scheduler.model.feasibility import OverdrawnError
from hire.scheduler.model.jobs import Job
from hire.scheduler.model.pools import INSTANCES, SLOTS, SRAM, STAGES

JOB = Job("j", 0)


def state(cluster):
    arrays = {
        (pool.kind, name): value.tolist()
        for pool in (cluster.servers, cluster.switches)
        for name, value in vars(pool).items()
        if isinstance(value, np.ndarray)
    }
    return arrays, cluster.server_loads


def used(cluster, switch=0):
    return (cluster.switch_capacity - cluster.switch_free)[switch].tolist()


def recount(cluster, groups):
    """What the running tasks hold, from first principles."""
    servers, switches = np.zeros_like(cluster.server_free), np.zeros_like(cluster.switch_free)
    contexts = set()
    for group in groups:
        for machine, tasks in group.running.items():
            if group.service is None:
                servers[machine] += tasks * np.array(group.demand)
                continue
            assert tasks == 1
            parts = [group.demand]
            if cluster.switches.shared_per_task or (group.service, machine) not in contexts:
                parts.append(cluster.switches.shared[group.service])
            contexts.add((group.service, machine))
            for stages, sram, recirculation in parts:
                page = cluster.switches.page_size[machine]
                switches[machine] += stages, -(-sram // page) * page, recirculation
    return servers, switches


def services_on(switch, groups):
    """The service of each task there."""
    return [group.service for group in groups if group.on_switches and switch in group.running]


def recounted_room(cluster, groups, group):
    """[machine]: how many more of the group's tasks fit, from first principles."""
    servers, switches = recount(cluster, groups)
    if not group.on_switches:
        return ((cluster.server_capacity - servers) // group.demand).min(axis=1).tolist()
    room = []
    for number, switch in enumerate(cluster.topology.switches):
        kind, there = switch.type, services_on(number, groups)
        parts = [group.demand]
        if cluster.switches.shared_per_task or group.service not in there:
            parts.append(cluster.switches.shared[group.service])
        charge = np.sum([(a, -(-b // kind.page_size) * kind.page_size, c) for a, b, c in parts], axis=0)
        fits = (
            (switches[number] + charge <= (kind.rmt_stages, kind.sram, kind.recirculation)).all()
            and len(there) < kind.max_instances
            and len({*there, group.service}) <= kind.max_services
            and (kind.services is None or SERVICES[group.service] in kind.services)
            and (group.allowed is None or group.allowed[number])
            and number not in group.running
        )
        room.append(int(fits))
    return room


def assert_room(answered, room):
    fits, *rooms = answered
    assert fits == [tasks > 0 for tasks in room]
    assert all(each == room for each in rooms)


def answers(ledger, group):
    """`fits`, and then every other way to ask for room."""
    rooms = [ledger.room(group).tolist(), [ledger.room_on(group, m) for m in range(ledger.pool(group).size)]]
    if group.on_switches:
        rooms += ledger.switches_fit([group]).tolist()
    return ledger.fits(group).tolist(), *rooms


@pytest.mark.parametrize("seed", range(16))
def test_it_is_never_overdrawn_and_returns_to_empty(seed):
    random, cluster = np.random.default_rng(seed), random_cluster(seed)
    cluster.switches.shared_per_task = seed >= 12
    empty = state(cluster)
    jobs = [random_job(random, cluster, 0) for _ in range(15)]
    groups = [group for job in jobs for group in job.groups]
    outcomes = set()
    for _ in range(150):
        group = groups[random.integers(len(groups))]
        fits = cluster.fits(group)
        machines = random.integers(len(fits), size=random.integers(1, 3))
        before, possible = state(cluster), bool(group.unplaced and fits[machines[0]])
        draft, probes = cluster.draft(), [group, groups[random.integers(len(groups))]]
        with suppress(OverdrawnError):
            draft.assume(group, machines)
        drafted = [answers(draft, probe) for probe in probes]
        assert state(cluster) == before
        try:
            cluster.claim(group, machines)
            assert draft.placements
            outcomes.add("claimed")
            assert possible
        except OverdrawnError:
            outcomes.add("refused")
            assert state(cluster) == before
            assert not draft.placements
            assert len(machines) > 1 or not possible
        rooms = [recounted_room(cluster, groups, probe) for probe in probes]
        for probe, foreseen, room in zip(probes, drafted, rooms, strict=True):
            assert_room(answers(cluster, probe), room)
            assert_room(foreseen, room)
        if all(probe.on_switches for probe in probes):
            assert cluster.switches_fit(probes).tolist() == rooms
        release_some(random, cluster, jobs, 0.02)
        servers, switches = recount(cluster, groups)
        assert (cluster.server_free == cluster.server_capacity - servers).all()
        assert (cluster.switch_free == cluster.switch_capacity - switches).all()
        assert min(cluster.server_free.min(), cluster.switch_free.min()) >= 0
        taken = cluster.switches.capacity - cluster.switches.free
        there = [services_on(switch, groups) for switch in range(cluster.switches.size)]
        assert taken[INSTANCES].tolist() == [len(services) for services in there]
        assert taken[SLOTS].tolist() == [len(set(services)) for services in there]
        assert cluster.switches.free.min() >= 0
    for group in groups * 2:
        cluster.release_all(group)
    assert outcomes == {"claimed", "refused"}
    assert state(cluster) == empty


def test_the_shared_part_comes_with_the_first_task_and_goes_with_the_last():
    cluster = cluster_of("single")
    first, second = (on_switches(JOB, service="netcache", stages=2) for _ in range(2))
    assert cluster.switches.charge(first, np.array([0]))[:INSTANCES, 0].tolist() == [10, MB, 0]
    cluster.claim(first, [0])
    assert cluster.switches.charge(second, np.array([0]))[:INSTANCES, 0].tolist() == [2, MB, 0]
    cluster.claim(second, [0])
    assert used(cluster) == [12, 2 * MB, 0]
    cluster.release_all(first)
    assert used(cluster) == [10, MB, 0]
    cluster.release_all(second)
    assert used(cluster) == [0, 0, 0]


def test_the_rivals_pay_the_shared_part_with_every_task():
    cluster = cluster_of("single")
    cluster.switches.shared_per_task = True
    groups = [on_switches(JOB, service="hovercraft", stages=1) for _ in range(3)]
    for group in groups[:2]:
        cluster.claim(group, [0])
    assert used(cluster)[STAGES] == 38
    assert not cluster.fits(groups[2]).any()


def test_sram_is_charged_in_pages_and_reported_as_asked():
    cluster = cluster_of("single", preset=None)
    cluster.claim(on_switches(JOB, sram=250_001), [0])
    assert (used(cluster)[SRAM], cluster.sram_asked[0]) == (500_000, 250_001)


def test_a_switch_runs_three_services_at_most():
    cluster = cluster_of("single")
    for service in ("sharp", "r2p2", "harmonia"):
        cluster.claim(on_switches(JOB, service=service), [0])
    fitting = [name for name in SERVICES if cluster.fits(on_switches(JOB, service=name))[0]]
    assert fitting == ["sharp", "harmonia", "r2p2"]


def test_tasks_of_a_group_share_a_server_but_not_a_switch():
    cluster = cluster_of("single", preset=None)
    servers, switches = on_servers(JOB, 3, cores=48, gb=96), on_switches(JOB, 2)
    cluster.claim(servers, [1, 1])
    cluster.claim(switches, [0])
    assert servers.running == {1: 2}
    assert cluster.server_free[1].tolist() == [0, 192 * GB]
    assert cluster.server_loads == [1 / 4, 1 / 8]
    assert cluster.fits(servers).tolist() == [True, False, True, True]
    assert not cluster.fits(switches).any()


def test_releasing_what_does_not_run_changes_nothing():
    cluster, group = cluster_of("single"), on_servers(JOB, 2)
    cluster.claim(group, [0, 1])
    before = state(cluster)
    with pytest.raises(OverdrawnError):
        cluster.release(group, np.array([0, 0]))
    assert (state(cluster), group.running) == (before, {0: 1, 1: 1})


@pytest.mark.parametrize("servers", [2, 16])
@pytest.mark.parametrize("last", [[0], [0] * 200, [-1], [16]])
def test_an_overdraft_or_an_unknown_server_among_many_changes_nothing(servers, last):
    cluster, job = cluster_of("fat-tree:4"), Job("j", 0)
    cluster.claim(on_servers(job, cores=400), np.array([0]))
    before, group = cluster.server_free.copy(), on_servers(job, count=300, cores=40)
    with pytest.raises(OverdrawnError):
        cluster.claim(group, np.array([*last, *range(1, servers)]))
    assert (cluster.server_free == before).all()
    assert (group.started, group.running) == (0, {})
