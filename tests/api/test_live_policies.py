"""Users' policies under a real controller."""

from pathlib import Path

import pytest
from live import hire_json

import hire

SMALLEST_FIRST = Path(__file__).parents[2] / "examples/own-policy/smallest_first.py"
LOCAL = {"switch": "builtin", "net": "local"}


class Pinned:
    def __init__(self, server: int):
        self.server = server

    def round(self, cluster, pending, now):
        draft = cluster.draft()
        for group in [group for job in pending for group in draft.waiting(job, now)]:
            draft.assume(group, [self.server] * group.unplaced, choice=self.server)
        return draft.decisions()


@pytest.mark.parametrize("named", [{"policy": Pinned(2)}, {"policy": Pinned, "options": {"server": "2"}}])
def test_an_object_or_a_class_reaches_the_controller(named):
    with hire.live_cluster("single", **LOCAL, **named) as cluster:
        cluster.submit(hire.request("r", {"c": hire.composite("server")}))
        assert cluster.explain("r")["composites"]["c"]["costs"] == [{"machine": "h3", "terms": {"choice": 2}}]


def test_default_replicas_of_every_kind_keep_their_data_when_a_host_dies(tmp_path):
    """First fit would put all of them on h1."""
    kinds = {"locks": ("coordinator", "server"), "plain": ("replicator", "server")}
    kinds |= {service: ("replicator", service) for service in ("harmonia", "hovercraft")}
    composites = {name: hire.composite(template, [flavor]) for name, (template, flavor) in kinds.items()}
    chosen = {"policy": SMALLEST_FIRST, "options": {"guess-s": 5}, "record": tmp_path / "run.jsonl"}
    with hire.live_cluster("triangle", **LOCAL, **chosen) as cluster:
        before = cluster.submit(hire.request("r", composites), wait=120)["composites"]
        assert [composite["servers"] for composite in before.values()] == [["h1", "h3", "h5"]] * 4
        for name in kinds:
            with cluster.open(f"r/{name}", "h6", timeout=120) as client:
                client.put("key", name)
        cluster.testbed.set_host("h1", up=False)
        for name in kinds:
            with cluster.open(f"r/{name}", "h6", timeout=120) as client:
                assert client.compare_and_set("key", name, "after")
        after = cluster.request("r", wait=120)["composites"]
        assert [(c["servers"], c["state_lost"]) for c in after.values()] == [(["h2", "h3", "h5"], False)] * 4
    assert hire_json("replay", tmp_path / "run.jsonl")["differences"] == []
