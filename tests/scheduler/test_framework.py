"""The draft, the events, options, and policies from files."""

import itertools
import warnings
from pathlib import Path

import pytest
from live import hire_json
from tiny import MB, cluster_of, composite_of, on_servers, on_switches

import hire
from hire.planning import planned
from hire.policies import Decisions, Job, OverdrawnError, Placement
from hire.scheduler.framework.loading import PolicyChoice, installed_policies, load_policy
from hire.scheduler.live.explanation import explain
from hire.scheduler.live.report import settle_in_turn
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request

SMALLEST_FIRST = Path(__file__).parents[2] / "examples/own-policy/smallest_first.py"
SHOP = Path(__file__).parents[2] / "examples/requests/shop.yaml"
TYPED = """
from __future__ import annotations
from typing import Literal

class Typed:
    def __init__(self, depth: int, share: float = 0.5, eager: bool = True, mode: Literal["a", "b"] = "a",
                 cap: int | None = 3, sizes: list[int] = (), label: str = "", bare=7, job: Unimported = None):
        self.given = depth, share, eager, mode, cap, sizes, label, bare

    def round(self, cluster, pending, now): ...

class Other(Typed): ...
"""


@pytest.fixture
def trace(tmp_path):
    """One server's worth of each job, all at once: on `single`, the order decides who waits."""
    rows = [f"j{n},0,{100 - 10 * n},1,96,t{n % 2}" for n in range(8)]
    (tmp_path / "t.csv").write_text("\n".join(["job,arrival_s,duration_s,tasks,cores,tenant", *rows]))
    return {"trace": tmp_path / "t.csv", "topology": "single", "mu": 0}


def test_a_draft_counts_what_is_assumed_and_leaves_the_ledger_alone():
    cluster, job = cluster_of("single", None), Job("j", 0)
    group, inc = on_servers(job, 10, cores=40), on_switches(job, sram=22 * MB)
    other = on_switches(job)
    draft = cluster.draft()
    draft.assume(group, [0, 0, 1], hops=3)
    draft.assume(inc, 0)
    assert (draft.room(group).tolist(), draft.unplaced(group)) == ([0, 1, 2, 2], 7)
    assert "with room for 5" in draft.why_not(group)
    assert "1 short of SRAM" in draft.why_not(other)
    assert (cluster.room(group).tolist(), cluster.why_not(other)) == ([2, 2, 2, 2], None)
    assert draft.decisions().terms == {(group, 0): {"hops": 3}, (group, 1): {"hops": 3}}
    for _ in range(3):
        draft.undo()
    assert (draft.room(group).tolist(), draft.why_not(other), draft.decisions().placements) == (
        [2] * 4,
        None,
        [],
    )


def test_a_draft_offers_switches_only_to_a_flavor_that_fits_whole():
    jobs = [Job(name, 0) for name in "ab"]
    for job in jobs:
        composite_of(job, server=[on_servers(job)], sharp=[on_switches(job, sram=12 * MB), on_servers(job)])
    decisions = load_policy(SMALLEST_FIRST).round(cluster_of("single"), jobs, 0)
    assert [(g.job.name, g.flavor.name) for g, _ in decisions.placements] == [("a", "sharp")] * 2 + [
        ("b", "server")
    ]


def test_an_overdraft_names_the_job_the_machine_the_demand_and_what_was_free(trace):
    class Greedy:
        def round(self, cluster, pending, now):
            return Decisions([Placement(job.groups[0], [2]) for job in pending])

    with pytest.raises(OverdrawnError) as raised:
        hire.simulate(hire.SimConfig(policy=Greedy(), **trace))
    assert all(fact in str(raised.value) for fact in ("j1", "h3", "96 cores", "0 cores"))


@pytest.mark.parametrize("answer", [lambda _: None, lambda group: Decisions([Placement(group, ["h1"])])])
def test_an_answer_of_the_wrong_type_is_an_error_of_the_run(trace, answer):
    class Wrong:
        def round(self, cluster, pending, now):
            return answer(next(iter(pending)).groups[0])

    with pytest.raises(hire.HireError):
        hire.simulate(hire.SimConfig(policy=Wrong, **trace))


def test_a_policy_hears_the_same_events_live_and_simulated(trace):
    class Listening(type(load_policy(SMALLEST_FIRST))):
        def on_start(self, cluster):
            self.heard = [("start", cluster.live)]

        def on_arrival(self, job):
            self.heard.append(("arrival", job.name))

        def on_placement(self, group, machines, start):
            self.heard.append(("placement", group.job.name))

        def ended(self, tasks):
            self.heard.append(("ended", tasks.group.job.name))

        def on_departure(self, job):
            self.heard.append(("departure", job.name))

    life = [(event, "j0") for event in ("arrival", "placement", "ended", "departure")]
    hire.simulate(hire.SimConfig(policy=(policy := Listening()), **trace))
    assert [event for event in policy.heard if event[1] in ("j0", False)] == [("start", False), *life]

    store = load_compstore()
    scheduler = LiveScheduler(store.topology("single"), store, policy)
    settle_in_turn(scheduler, [parse_request(hire.request("j0", {"c": hire.composite("server")}), store)])
    scheduler.cancel("j0", 5)
    scheduler.round(5)
    assert policy.heard == [("start", True), *life]


def test_smallest_first_is_short_and_does_what_it_says(trace):
    assert len(SMALLEST_FIRST.read_text().splitlines()) < 25
    # 30, 40, 50 and 60 s run first, and then 70, 80, 90 and 100 s behind them.
    flow_time = (30 + 40 + 50 + 60 + 100 + 120 + 140 + 160) / 8
    assert hire.simulate(hire.SimConfig(policy=SMALLEST_FIRST, **trace))["mean_flow_time_s"] == flow_time


def test_options_are_converted_by_their_annotations(tmp_path):
    (file := tmp_path / "Typed Ones.py").write_bytes(TYPED.replace("\n", "\r\n").encode("utf-8-sig"))
    options = {"DEPTH": "2", "share": "1", "eager": "off", "mode": "b", "cap": "none", "sizes": "1,2"}
    policy = load_policy(f"{file}:Other", options | {"label": "010", "bare": "8"})
    assert (type(policy).__name__, policy.given) == ("Other", (2, 1.0, False, "b", None, [1, 2], "010", 8))


@pytest.mark.parametrize(
    ("source", "name", "options", "words"),
    [
        (TYPED, "", {}, "Typed, Other"),
        (TYPED, ":Typo", {}, "did you mean 'Typed'"),
        (TYPED, ":Typed", {}, "--option depth="),
        (TYPED, ":Typed", {"depth": "deep"}, "depth=deep"),
        (TYPED, ":Typed", {"depth": "true"}, "depth=true"),
        (TYPED, ":Typed", {"depth": "1", "shar": "1"}, "did you mean 'share'"),
        ("x = 1", "", {}, "no policy"),
        ("x = 1\ndef", "", {}, r"mine\.py:2: SyntaxError"),
        ("\n\nimport nothing_such", "", {}, r"mine\.py:3: ModuleNotFoundError"),
    ],
)
def test_a_bad_file_or_option_is_refused_with_its_cause(tmp_path, source, name, options, words):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(hire.InputError, match=words):
        load_policy(f"{tmp_path / 'mine.py'}{name}", options)


def test_the_commands_take_a_file_and_its_options(trace, tmp_path):
    (tmp_path / "Last.py").write_text(
        "class Last:\n"
        "    def __init__(self, skip: int = 0): self.skip = skip\n"
        "    def round(self, cluster, pending, now):\n"
        "        draft = cluster.draft()\n"
        "        for group in [g for job in pending for g in draft.waiting(job, now)]:\n"
        "            order = draft.fits(group).nonzero()[0][self.skip :]\n"
        "            draft.assume(group, draft.first_fit(group, order))\n"
        "        return draft.decisions()\n"
    )
    (tmp_path / "r.yaml").write_text("name: r\ncomposites: {c: {template: server}}")
    policy = ("--policy", tmp_path / "Last.py", "--option", "skip=2")
    assert hire_json("plan", tmp_path / "r.yaml", *policy)["requests"][0]["composites"]["c"]["servers"] == [
        "h3"
    ]
    hire_json(
        "sim", "--trace", trace["trace"], "--topology", "single", "--mu", 0, *policy, "--out", tmp_path / "o"
    )
    config = hire.load_result(tmp_path / "o").config
    assert (Path(config.policy).name, config.options) == ("Last.py", {"skip": "2"})
    (listed,) = hire_json("policies", tmp_path / "Last.py")["policies"]
    assert [(o["name"], o["type"], o["default"]) for o in listed["options"]] == [("skip", "int", 0)]


def test_hire_policies_lists_all_that_are_installed():
    listed = {policy["name"]: policy for policy in hire_json("policies")["policies"]}
    assert listed.keys() == installed_policies().names
    assert all(policy["about"] and all(o["about"] for o in policy["options"]) for policy in listed.values())


@pytest.mark.parametrize(
    "flags",
    [{"policy": "yarn", "fairness": 0.2}, {"policy": "hire", "objective": "requests"}, {"critical": 0.5}],
)
def test_a_flag_without_effect_says_so(trace, flags):
    with pytest.warns(UserWarning, match=f"--{list(flags)[-1]}"):
        hire.simulate(hire.SimConfig(**trace | flags))


def test_a_plug_in_that_cannot_work_live_says_so_at_start():
    with pytest.warns(UserWarning, match="speculation"):
        hire.plan([], policy="flow-time")
    with warnings.catch_warnings(action="error"):
        hire.plan([], policy="flow-time", options={"speculation": False})


@pytest.mark.parametrize("policy", sorted(installed_policies().names))
@pytest.mark.filterwarnings("ignore:.*only in the simulator")
def test_every_policy_explains_the_machines_that_it_chose(policy):
    (request,) = hire_explained(policy)
    for composite in request["composites"].values():
        assert {cost["machine"] for cost in composite["costs"]} == {
            *composite["switches"],
            *composite["servers"],
        }
        assert all(cost["terms"] for cost in composite["costs"])


def hire_explained(policy):
    scheduler = planned([SHOP], "fat-tree:4", None, PolicyChoice(policy), "homogeneous", 0, None)
    return [explain(scheduler, state) for state in scheduler.requests.values()]


def crowded(tmp_path, **flags):
    """A rich tenant with many wide jobs, and a poor one that comes later with longer jobs."""
    rows = [f"r{n},{n / 10},{20 + n},12,8,rich" for n in range(20)] + [
        f"p{n},{5 + n},45,12,8,poor" for n in range(6)
    ]
    (tmp_path / "c.csv").write_text("\n".join(["job,arrival_s,duration_s,tasks,cores,tenant", *rows]))
    return hire.simulate(hire.SimConfig(trace=tmp_path / "c.csv", topology="triangle", **flags))


@pytest.mark.parametrize("policy", ["hire-plus", "flow-time"])
def test_plug_ins_combine_freely(policy, tmp_path):
    switches = {
        "locality": (True, False),
        "interference": (True, False),
        "fairness": (0, 1),
        "speculation": (True, False),
    }
    copies = set()
    for values in itertools.product(*switches.values()):
        options = dict(zip(switches, values, strict=True))
        summary = crowded(
            tmp_path, policy=policy, options=options, profile="built-in", slow=0.3, fault_time=20
        )
        assert summary["job_states"]["finished"] == 26
        copies.add((options["speculation"], summary["copies"] > 0))
    assert copies >= {(True, True), (False, False)}
    assert (False, True) not in copies


@pytest.mark.parametrize("policy", ["hire-plus", "flow-time"])
def test_fair_share_and_interference_work_in_one_run(policy, tmp_path):
    def run(**options):
        return crowded(tmp_path, policy=policy, options=options, profile="built-in", critical=0, mu=0)

    both, unfair, blind = run(fairness=1), run(fairness=0), run(fairness=1, interference=False)
    assert both["jain_tenants"] > unfair["jain_tenants"]
    assert both["performance"]["all"] != blind["performance"]["all"]


def test_flow_time_follows_the_objective(shared):
    def served(objective):
        trace = {"trace": shared / "data/alibaba/checkpoint.csv", "duration": "200s", "preset": "paper"}
        config = hire.SimConfig(policy="flow-time", topology="fat-tree:6", objective=objective, **trace)
        return hire.simulate(config)["served_composites"]

    assert served("requests") > served("switch-seconds")
