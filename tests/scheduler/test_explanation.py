"""The sentences of `hire explain` and the page."""

import pytest
from live import EXAMPLES, one

from hire.scheduler.framework.loading import load_policy
from hire.scheduler.live.explanation import narrate, tell_move
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request

STORE = load_compstore()
FIRST_FIT = str(EXAMPLES / "own-policy/first_fit.py")


class Story:
    def __init__(self, spec, policy=FIRST_FIT):
        policy = load_policy(policy) if isinstance(policy, str) else policy
        self.scheduler, self.now = LiveScheduler(STORE.topology(spec), STORE, policy), 0
        self.switch = self.scheduler.cluster.switches.names.index

    def settle(self):
        while self.scheduler.next_round is not None:
            self.now = max(self.now, self.scheduler.next_round)
            self.scheduler.round(self.now)

    def submit(self, document):
        self.scheduler.submit(parse_request(document, STORE), self.now)
        self.settle()
        return self.told(document["name"])

    def told(self, name):
        return narrate(self.scheduler, self.scheduler.requests[name])["composites"]["x"]


def cache(name, sram, **more):
    return one(name, "cache", {"netcache": {"sram": sram, "locality": "tor"}, **more})


def test_a_placement_is_told_in_real_hops_with_its_runner_up():
    story = Story("leaf-spine:2,1,1")
    assert story.submit(cache("a", "20MB"))["then"] == [
        "leaf1 is 1 hop from its servers.",
        "The runner-up, leaf2, had room too, but was further (3 hops from its servers).",
    ]
    assert story.submit(cache("b", "6MB"))["then"] == [
        "leaf2 is 3 hops from its servers.",
        "The runner-up, leaf1, was nearer (1 hop from its servers),"
        " but had 2MB of SRAM free, of the 6MB needed.",
    ]


def test_a_fallback_keeps_what_was_true_then_beside_what_is_true_now():
    story = Story("single")
    story.submit(cache("a", "20MB"))
    told = story.submit(cache("b", "6MB", server={}))
    assert told["fell_back_from"] == ["netcache"]
    assert told["then"][0] == "netcache needed a switch, but s1 had 2MB of SRAM free, of the 6MB needed."
    assert told["now"] == ["netcache needs a switch, but s1 has 2MB of SRAM free, of the 6MB needed."]
    story.scheduler.cancel("a", story.now)
    assert story.told("b")["then"] == told["then"]
    assert story.told("b")["now"] == ["netcache would fit: there is room on s1."]
    assert story.submit(one("asked", "cache", ["server"]))["fell_back_from"] == []


@pytest.mark.parametrize(("drained", "cause"), [({1}, "drained"), (set(), "down"), (None, "drained or down")])
def test_a_request_that_waits_for_a_closed_switch_names_that_cause_alone(drained, cause):
    story = Story("leaf-spine:1,1,2")
    story.scheduler.drained = drained
    story.scheduler.cordon([story.switch("leaf1")], [], 0)
    assert story.submit(cache("a", "6MB"))["now"] == [f"netcache needs a switch, but leaf1 is {cause}."]


def test_a_dead_server_is_not_said_to_be_short_of_cpu():
    story = Story("single")
    story.scheduler.cordon([], [0], 0)
    (now,) = story.submit(one("a", "server", {"server": {"hosts": ["h1"]}}))["now"]
    assert now == "The server flavor needs 1 container of 1 core and 1GB, but h1 is down."


def test_after_a_fault_the_reasons_are_those_of_the_new_place():
    story = Story("leaf-spine:2,1,1", "hire")
    (before,) = story.submit(cache("a", "6MB"))["switches"]
    story.scheduler.drained = frozenset()
    story.scheduler.cordon([story.switch(before)], [], story.now)
    story.scheduler.replace("a", ["x"], story.now, {})
    assert story.told("a")["then"] == story.told("a")["costs"] == []
    story.settle()
    told = story.told("a")
    assert told["then"][0].startswith(f"Before, it ran as netcache on {before}, ")
    assert told["then"][0].endswith(f"It was moved because {before} was down.")
    assert {cost["machine"] for cost in told["costs"]} == {*told["switches"], *told["servers"]} - {before}


def test_a_cost_that_a_users_policy_has_named_is_told_by_that_name():
    class Own:
        def round(self, cluster, pending, now):
            draft = cluster.draft()
            for group in (group for job in pending for group in draft.waiting(job, now)):
                draft.assume(group, draft.first_fit(group), watts=1200, idle=0)
            return draft.decisions()

    told = Story("single", Own()).submit(one("a", "server", ["server"]))
    assert told["then"][-1] == "On h1, the policy counted a cost of 1,200 for “watts”."


def test_a_resize_is_told_by_its_sizes():
    place = {"implementation": "netcache", "switches": ["s1"], "servers": ["h1"]}
    move = {"composite": "x", "reason": "it was full", "under_way": False, "pause_ms": None, "error": None}
    move |= {"from": place | {"sram_bytes": 6_000_000}, "to": place | {"sram_bytes": 9_000_000}}
    assert tell_move(move) == "x moved from 6MB to 9MB of SRAM on s1, because it was full."


@pytest.mark.parametrize(
    ("more", "verb", "ending"),
    [
        ({"under_way": True}, "is moving", ""),
        ({"pause_ms": 1200}, "moved", " It stood still for 1,200 ms."),
        ({"error": "s1 refused it"}, "was to move", " That failed: s1 refused it."),
    ],
)
def test_a_move_is_told_with_its_reason_and_its_outcome(more, verb, ending):
    move = {"composite": "x", "reason": "s1 has room", "under_way": False, "pause_ms": None, "error": None}
    move["from"] = {"implementation": "server", "switches": [], "servers": ["h1", "h1"]}
    move["to"] = {"implementation": "netchain", "switches": ["s1"], "servers": []}
    assert (
        tell_move(move | more)
        == f"x {verb} from servers on h1 to netchain on s1, because s1 has room.{ending}"
    )
