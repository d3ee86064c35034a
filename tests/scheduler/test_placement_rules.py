"""GPUs, named resources, `spread` and `hosts`, under every policy."""

from collections import Counter
from pathlib import Path

import pytest

import hire
from hire.planning import planned
from hire.policies import Decisions, Placement
from hire.scheduler.framework.loading import PolicyChoice, installed_policies
from hire.scheduler.live.scheduler import HOLD_MS
from hire.scheduler.requests.compstore import load_compstore
from hire.topologies.loader import as_document, build

EXAMPLES = Path(__file__).parents[2] / "examples/own-policy"
UNLIKE = """
server: {cpu: 8, mem: 32GB}
server-types:
  big: {cpu: 96, mem: 1TB, gpu: 8}
  odd: {resources: {fpga: 2, ssd: 1TB}}
leaf-spine: [3, 2, 2]
servers: {h4: {type: big}, h6: {type: big}, h3: {type: odd}, h1: {}}
"""


class OwnCount:
    """As one could be written before there were rules: it looks at nothing but free CPU."""

    def round(self, cluster, pending, now):
        group = next(g for job in pending for g in job.groups if g.unplaced and not g.dead)
        if group.service is not None:
            return Decisions([Placement(group, cluster.fits(group).nonzero()[0][: group.unplaced])])
        cpu, _ = group.demand
        server = (cluster.server_free[:, 0] >= cpu * group.unplaced).argmax()
        return Decisions([Placement(group, [server] * group.unplaced)])


OURS = sorted(installed_policies().names)
AWARE = [*OURS, EXAMPLES / "smallest_first.py", EXAMPLES / "first_fit.py"]
pytestmark = pytest.mark.filterwarnings("ignore:.*only in the simulator")


@pytest.fixture
def unlike(tmp_path):
    (tmp_path / "unlike.yaml").write_text(UNLIKE)
    return tmp_path / "unlike.yaml"


def containers(name="r", template="server", **parameters):
    return hire.request(name, {"c": hire.composite(template, {"server": parameters})})


def placed(requests, topology, policy="hire-plus"):
    """The one composite of each request, with the request's state."""
    report = hire.plan(requests, topology, policy=policy)
    return [r["composites"]["c"] | {"state": r["state"], "why": r["reason"]} for r in report["requests"]]


def racks(servers, per_rack=2):
    return Counter((int(name[1:]) - 1) // per_rack for name in servers)


@pytest.mark.parametrize("policy", AWARE)
def test_gpus_and_named_resources_are_counted(policy, unlike):
    requests = [
        containers("train", containers=5, gpu=3),
        containers("fits", containers=4, gpu=3),
        containers("waits", gpu=4),
        containers("shares", containers=8, gpu=0.5),
        containers("board", containers=2, resources={"FPGA": 1, "ssd": "400GB"}),
        containers("wide", containers=2, cpu=60),
        containers("unheard", resources={"tpu": 1}),
    ]
    train, fits, waits, shares, board, wide, unheard = placed(requests, unlike, policy)
    assert [each["state"] for each in (train, waits, unheard)] == ["rejected", "pending", "rejected"]
    assert fits["servers"] == ["h4", "h4", "h6", "h6"]
    assert Counter(shares["servers"]) == {"h4": 4, "h6": 4}
    assert (board["servers"], wide["servers"]) == (["h3", "h3"], ["h4", "h6"])
    assert "6 short of GPUs" in waits["why"]
    assert "6 without tpu" in unheard["why"]


@pytest.mark.parametrize("policy", [*AWARE, OwnCount])
def test_spread_and_hosts_are_hard(policy):
    requests = [
        containers("servers", containers=6, spread="server"),
        containers("racks", containers=3, spread="Rack"),
        containers("pinned", containers=3, hosts=["h5"]),
        containers("both", containers=2, hosts=["h1", "h2", "h6"], spread="rack"),
        containers("too-many", containers=4, spread="rack"),
        containers("one-rack", containers=2, hosts=["h1", "h2"], spread="rack"),
    ]
    servers, in_racks, pinned, both, *impossible = placed(requests, "leaf-spine:3,2,2", policy)
    assert servers["servers"] == [f"h{n}" for n in range(1, 7)]
    assert racks(in_racks["servers"]) == {0: 1, 1: 1, 2: 1}
    assert pinned["servers"] == ["h5"] * 3
    assert both["servers"] in (["h1", "h6"], ["h2", "h6"])
    assert [each["state"] for each in impossible] == ["rejected"] * 2


@pytest.mark.parametrize("policy", [*AWARE, OwnCount])
@pytest.mark.parametrize(
    ("template", "flavor", "survives"),
    [
        ("coordinator", "server", 1),
        ("replicator", "server", 1),
        ("replicator", "harmonia", 2),
        ("replicator", "hovercraft", 1),
    ],
)
def test_default_replicas_are_in_different_racks(policy, template, flavor, survives):
    composites = {"app": hire.composite("server"), "c": hire.composite(template, [flavor])}
    (replicas,) = placed([hire.request("r", composites, [("app", "c")])], "fat-tree:4", policy)
    assert list(racks(replicas["servers"]).values()) == [1, 1, 1]
    assert replicas["survives_host_failures"] == survives


@pytest.mark.parametrize("policy", [*AWARE, OwnCount])
@pytest.mark.parametrize(
    ("topology", "asked", "on_each", "survives"),
    [
        ("single", {}, [1, 1, 1], 1),
        ("leaf-spine:1,1,2", {}, [1, 2], 0),
        ("leaf-spine:1,1,1", {}, [3], 0),
        ("leaf-spine:3,1,1", {"containers": 5}, [1, 2, 2], 1),
        ("single", {"hosts": "h2", "spread": "none"}, [3], 0),
    ],
)
def test_replicas_with_too_few_servers_are_spread_evenly(policy, topology, asked, on_each, survives):
    (replicas,) = placed([containers(template="coordinator", **asked)], topology, policy)
    assert sorted(Counter(replicas["servers"]).values()) == on_each
    assert bool(replicas["warning"]) == (survives == 0)
    assert replicas["survives_host_failures"] == survives


def test_replicas_share_a_server_if_the_request_fits_no_other_way():
    composites = {
        "big": hire.composite("server", {"server": {"containers": 3, "cpu": 96}}),
        "c": hire.composite("coordinator", ["server"]),
    }
    (replicas,) = placed([hire.request("r", composites)], "single")
    assert (replicas["state"], len(set(replicas["servers"])), replicas["survives_host_failures"]) == (
        "placed",
        1,
        0,
    )


def test_replicas_that_cannot_spread_do_not_keep_others_from_it():
    composites = {
        "c": hire.composite("coordinator", ["server"]),
        "log": hire.composite("replicator", {"server": {"hosts": ["h1", "h2", "h3"]}}),
        "web": hire.composite("server", {"server": {"cpu": 96, "hosts": "h1"}}),
    }
    got = hire.plan([hire.request("r", composites)])["requests"][0]["composites"]
    assert (len(racks(got["c"]["servers"])), set(got["log"]["servers"])) == (3, {"h2", "h3"})


def test_headroom_does_not_starve_tasks_that_need_the_whole_of_the_only_gpu_server(tmp_path):
    (tmp_path / "t.yaml").write_text(
        "leaf-spine: [1, 1, 2]\nserver-types: {g: {cpu: 16, gpu: 2}}\nservers: {h1: {type: g}}"
    )
    rows = [f"small{t},{t},0.5,1,1," for t in range(0, 300, 2)] + ["train,31,5,3,16,1"]
    (tmp_path / "t.csv").write_text("\n".join(["job,arrival_s,duration_s,tasks,cores,gpus", *rows]))
    summary = hire.simulate(hire.SimConfig(trace=tmp_path / "t.csv", topology=tmp_path / "t.yaml", mu=0))
    assert summary["job_slowdown"]["max"] < 3


@pytest.mark.parametrize("policy", OURS)
def test_our_policies_spread_replicas_themselves_and_at_once(policy):
    request = containers(template="coordinator")
    scheduler = planned([request], "fat-tree:4", None, PolicyChoice(policy), "homogeneous", 0, None)
    (state,) = scheduler.requests.values()
    assert state.progress_at < HOLD_MS
    assert [len(terms) for terms in state.terms.values()] == [3]


def test_only_replicas_are_spread_by_default():
    (plain,) = placed([containers(containers=3)], "fat-tree:4")
    assert (len(set(plain["servers"])), plain["survives_host_failures"]) == (1, None)


def test_a_misspelt_host_rejects_the_request():
    (pinned,) = placed([containers(hosts=["h1", "H2"])], "single")
    assert pinned["state"] == "rejected"
    assert "did you mean 'h2'" in pinned["why"]


def test_unlike_servers_survive_being_written_out(unlike):
    store = load_compstore()
    topology = store.topology(unlike)
    again = build(as_document(topology), store.services, {})
    assert [server.type for server in again.servers] == [server.type for server in topology.servers]
    assert hire.plan([containers(gpu=1.5, hosts="h6")], unlike)["servers"]["h6"] == {
        "capacity": {"cpu": 96, "mem": 10**12, "fpga": 0, "ssd": 0, "gpu": 8},
        "free": {"cpu": 95, "mem": 999 * 10**9, "fpga": 0, "ssd": 0, "gpu": 6.5},
    }


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("fat-tree: 2\nserver-types:\n  big: {gpus: 8}", ":3: server-types.big.gpus"),
        ("fat-tree: 2\nserver-types: {big: {}}\nservers:\n  h1: {type: bug}", ":4: servers.h1.type"),
        ("fat-tree: 2\nservers:\n  h9: {}", ":3: servers.h9"),
        ("fat-tree: 2\nserver: {resources: {gpu: 1}}", ":2: server.resources.gpu"),
    ],
)
def test_a_bad_server_type_is_refused_at_its_place(tmp_path, text, place):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(hire.InputError, match=place):
        hire.plan([], tmp_path / "bad.yaml")


@pytest.mark.parametrize("policy", AWARE)
@pytest.mark.parametrize("mu", [0, 1])
def test_a_traces_gpus_limit_how_many_tasks_run_at_once(policy, mu, unlike, tmp_path):
    """Sixteen GPUs run four of the eight tasks at a time. The work without GPUs does not wait for them."""
    rows = [
        "job,arrival_s,duration_s,tasks,cores,gpus",
        "train,0,100,8,1,4",
        "plain,5,10,4,4,",
        "huge,0,1,1,1,9",
    ]
    (tmp_path / "gpus.csv").write_text("\n".join(rows))
    config = hire.SimConfig(trace=tmp_path / "gpus.csv", topology=unlike, policy=policy, mu=mu)
    summary = hire.simulate(config, tmp_path / "out")
    ends = dict(hire.load_result(tmp_path / "out").scan("jobs").select("job", "end_ms").collect().rows())
    assert summary["rejected"] == {"a task needs more GPUs than a server has": 1}
    assert 180_000 <= ends["train"] < 600_000
    assert ends["plain"] < 60_000
