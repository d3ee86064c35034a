"""P4Runtime integration tests with HIRE's fixtures. Add --hire-switch bmv2 to run them on the real switch."""

from pathlib import Path

import finsy
import pytest
from scapy.layers.l2 import Ether

import hire

HERE = Path(__file__).parent


def test_a_bridge_forwards_only_to_stations_that_it_knows(p4_switch):
    switch = p4_switch(HERE / "bridge.json", HERE / "bridge.p4info.txtpb")
    frame = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / b"hello"
    switch.send(1, frame)
    switch.expect_nothing()

    match, action = finsy.P4TableMatch(dst="02:00:00:00:00:02"), finsy.P4TableAction("forward", port=2)
    switch.write(+finsy.P4TableEntry("stations", match=match, action=action))
    switch.send(1, frame)
    switch.expect(2, frame)
    assert len(switch.read(finsy.P4TableEntry("stations"))) == 1


@pytest.mark.hire("triangle")
def test_a_lock_has_one_holder(hire_cluster):
    locks = hire.composite("coordinator", {"netchain": {"ft": 2}})
    assert hire_cluster.submit(hire.request("app", {"locks": locks}))["live"]

    with hire_cluster.open("app/locks", "h1") as first, hire_cluster.open("app/locks", "h5") as second:
        assert first.compare_and_set("door", None, "first")
        assert not second.compare_and_set("door", None, "second")
        assert second.get("door") == b"first"
