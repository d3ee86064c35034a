"""Tenants' quotas, in the ledger, in the simulator and under the live layer."""

import numpy as np
import pytest
from rounds import Rounds
from timelines import Run, lasting, plain
from tiny import MB, STORE, composite_of, on_servers, on_switches

import hire
from hire.common.errors import HireWarning, InputError
from hire.scheduler.framework.loading import installed_policies, load_policy
from hire.scheduler.framework.policy import PolicyRunner
from hire.scheduler.live.explanation import explain
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.model import Decisions, Gang, Job, Move, OverdrawnError, Placement
from hire.scheduler.requests.compstore import extend, load_compstore
from hire.scheduler.requests.parsing import parse_request


def store_with(**quota):
    return extend(STORE, {"quotas": {"a": quota}})


def ledger(**quota):
    store = store_with(**quota)
    return store.cluster(store.topology("triangle", "paper"))


def with_inc(name, arrival=0, tenant="a", sram=6 * MB):
    job = Job(name, arrival, tenant=tenant)
    composite_of(
        job, server=[on_servers(job, 2, cores=2)], sharp=[on_switches(job, sram=sram), on_servers(job)]
    )
    return lasting(3000, job)


def test_the_ledger_and_a_draft_refuse_what_is_over_quota():
    cluster, group = ledger(cpu=10), on_servers(Job("j", 0, tenant="a"), 9, cores=3)
    cluster.claim(group, np.array([0, 1]))
    draft = cluster.draft()
    assert (draft.allowance(group), len(draft.first_fit(group))) == (1, 1)
    draft.assume(group, [2])
    assert (draft.fits(group).any(), cluster.fits(group).all()) == (False, True)
    with pytest.raises(
        OverdrawnError, match="6 cores, and tenant a has a quota of 10 cores, of which it holds 6"
    ):
        cluster.claim(group, np.array([2, 3]))
    cluster.release_all(group)
    assert (cluster.allowance(group), cluster.servers.held) == (3, {})


def test_a_move_is_counted_and_cannot_exceed_a_quota():
    cluster, jobs = ledger(sram="10MB"), [with_inc("first"), with_inc("second")]
    runner = PolicyRunner(load_policy("sjf"), cluster)
    Rounds(runner.policy, cluster).hold(jobs)
    (first_down, first_up), (second_down, second_up) = (job.composites[0].flavors for job in jobs)
    up = Move(second_down, [Placement(group, np.array([1])) for group in second_up.groups], "")
    down = Move(first_up, [Placement(first_down.groups[0], np.array([0, 0]))], "")
    assert "quota of 10MB" in cluster.over_quota(second_up.groups, up.leaving)
    with pytest.raises(OverdrawnError, match="quota of 10MB"):
        runner.move([up])
    runner.move([down, up])
    assert (cluster.switches.held["a"][1], cluster.servers.held["a"][0]) == (6 * MB, 5000)


def test_tasks_beyond_a_quota_are_dropped_from_a_policy_that_ignores_it():
    class Heedless:
        def round(self, cluster, pending, now):
            return Decisions([Placement(g, np.zeros(g.unplaced, int)) for job in pending for g in job.groups])

    jobs = [plain(tenant, count=5, tenant=tenant) for tenant in "ab"]
    Rounds(Heedless(), ledger(cpu=3)).hold(jobs)
    assert [job.groups[0].started for job in jobs] == [3, 5]


@pytest.mark.parametrize("policy", sorted(installed_policies().names))
def test_no_policy_exceeds_a_quota_and_every_job_ends(policy, tmp_path):
    cluster, peaks = ledger(cpu=6, sram="13MB"), [0, 0]
    claim = cluster.claim

    def watched(group, machines):
        claim(group, machines)
        groups = [g for job in jobs if job.tenant == "a" for g in job.groups]
        for kind in (0, 1):
            held = sum(sum(g.running.values()) * g.demand[kind] for g in groups if g.on_switches == kind)
            peaks[kind] = max(peaks[kind], held)

    cluster.claim = watched
    jobs = [with_inc(f"i{n}", 100 * n) for n in range(5)]
    jobs += [plain(tenant, 600, 3000, count=20, tenant=tenant) for tenant in "ab"]
    ends = dict(
        Run(tmp_path, jobs, policy=load_policy(policy), cluster=cluster).rows("jobs", "job", "end_ms")
    )
    assert all(ends.values()) and ends["b"] < 12_000 < ends["a"]
    assert peaks[0] == 6000 and peaks[1] <= 12 * MB


def test_gangs_wait_for_their_quota_without_holding_others_up(tmp_path):
    jobs = [plain(name, 0, 700_000, count=4, tenant=name[0]) for name in ("a1", "a2", "a3")]
    jobs += [plain("a-wide", count=7, tenant="a"), plain("b", 1_000_000, count=4, tenant="b")]
    for job in jobs:
        Gang(job.groups)
    jobs.append(plain("a-large", 1_000_000, cores=8, tenant="a"))
    run = Run(tmp_path, jobs, policy=load_policy("hire-plus"), cluster=ledger(cpu=6))
    ends = {
        job: end // 100_000
        for job, state, end in run.rows("jobs", "job", "state", "end_ms")
        if state == "finished"
    }
    assert ends == {"a1": 7, "a2": 14, "a3": 21, "b": 10}
    assert {reason.split(" needs ")[1] for reason in run.figures()["rejected"]} == {
        f"{cores} cores, and tenant a has a quota of 6 cores" for cores in (7, 8)
    }


class Live:
    def __init__(self, **quota):
        self.store = store_with(**quota)
        self.scheduler = LiveScheduler(self.store.topology("triangle"), self.store, load_policy("hire-plus"))

    def submit(self, name, *composites, tenant="a"):
        parts = {f"c{n}": {"template": "cache", "implementations": each} for n, each in enumerate(composites)}
        request = parse_request({"name": name, "tenant": tenant, "composites": parts}, self.store)
        state = self.scheduler.submit(request, 0)
        self.settle()
        return state

    def settle(self):
        for now in (0, 2000):
            self.scheduler.round(now)


CACHE, SERVERS = {"netcache": {"sram": "8MB"}}, {"server": {"containers": 2}}
OVER = "netcache needs 8MB of SRAM, and tenant a has a quota of 12MB of SRAM, of which it holds 8MB of SRAM"


def test_live_a_request_over_quota_falls_back_or_waits_and_says_why():
    live = Live(sram="12MB")
    first, flexible = live.submit("first", CACHE), live.submit("flexible", CACHE | SERVERS)
    strict, other = live.submit("strict", CACHE), live.submit("other", CACHE, tenant="b")
    assert (flexible.assignments["c0"].implementation, flexible.notes) == ("server", {"c0": OVER})
    assert (strict.phase, strict.reason, other.phase) == ("pending", f"c0: {OVER}", "placed")
    assert explain(live.scheduler, strict)["composites"]["c0"]["now"] == [f"{OVER}."]
    assert "had room too" in " ".join(first.reasons["c0"].sentences)
    live.scheduler.cancel("first", 0)
    live.settle()
    assert strict.phase == "placed"


@pytest.mark.parametrize(
    ("quota", "composites", "cause"),
    [
        ({"sram": 0}, [CACHE], "needs 8MB of SRAM, and tenant a has a quota of 0"),
        ({"cpu": 1}, [SERVERS], "needs 2 cores, and tenant a has a quota of 1 core"),
        ({"sram": "12MB"}, [CACHE, CACHE], "in all it needs 16MB of SRAM, and tenant a has a quota of 12MB"),
    ],
)
def test_live_what_could_never_be_within_quota_is_rejected(quota, composites, cause):
    state = Live(**quota).submit("r", *composites)
    assert state.phase == "rejected" and cause in state.reason


def test_what_runs_is_restored_under_a_lower_quota():
    placed, live = Live().submit("old", CACHE), Live(sram="7MB")
    assert live.scheduler.restore(placed.request, placed.assignments, 0).phase == "placed"
    assert live.submit("new", {"netcache": {"sram": "6MB"}}).phase == "pending"
    assert live.scheduler.could_replace("old", "c0")


def test_a_file_gives_each_other_tenant_the_default(tmp_path):
    (file := tmp_path / "store.yaml").write_text(
        "quotas: {free: {}}\nDefault_Quota: {cpu: 3, recirculation: 150%}"
    )
    requests = [
        {
            "name": f"r{n}",
            "tenant": tenant,
            "composites": {"c": {"template": "cache", "implementations": SERVERS}},
        }
        for n, tenant in enumerate(["a", "a", "b", "free", "free"])
    ]
    planned = hire.plan(requests, topology="triangle", compstore=file)
    assert [each["state"] for each in planned["requests"]] == [
        "placed",
        "pending",
        "placed",
        "placed",
        "placed",
    ]


@pytest.mark.parametrize(
    ("quota", "cause"),
    [
        ("{srams: 1MB}", "did you mean 'sram'"),
        ("{cpu: -1}", "cpu"),
        ("{resources: {fpga: 1}}", "quota of a.*fpga"),
    ],
)
def test_a_bad_quota_names_its_cause(quota, cause, tmp_path):
    (file := tmp_path / "store.yaml").write_text(f"quotas:\n  a: {quota}")
    with pytest.raises(InputError, match=cause):
        load_compstore(file).cluster(STORE.topology("single"))


def test_a_quota_for_nobody_in_the_trace_gives_a_warning(tmp_path):
    (tmp_path / "store.yaml").write_text("quotas: {Alice: {cpu: 1}, bob: {cpu: 1}}")
    (tmp_path / "t.csv").write_text(
        "job,arrival_s,duration_s,tasks,cores,tenant\nj,0,1,1,1,alice\nk,0,1,1,1,bob"
    )
    with pytest.warns(HireWarning, match="quota of Alice has no effect") as heard:
        hire.simulate(
            hire.SimConfig(trace=tmp_path / "t.csv", topology="single", compstore=tmp_path / "store.yaml")
        )
    assert not any("bob" in str(each.message) for each in heard)
