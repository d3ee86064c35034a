"""Tests of router.p4 on four switches. Add --hire-switch bmv2 or --hire-net mininet for the real things."""

from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

H1, H2 = "02:00:00:00:00:01", "02:00:00:00:00:02"


def datagram(ttl):
    return Ether(src=H1, dst=H2) / IP(src="10.0.0.1", dst="10.0.0.2", ttl=ttl) / UDP(dport=9) / b"hello"


@pytest.fixture
def net(p4_network):
    return p4_network(Path(__file__).parent / "network.yaml")


def test_each_hop_takes_one_from_the_ttl(net):
    net.send("h1", datagram(ttl=64))
    net.expect("h2", datagram(ttl=61))
    net.send("h1", datagram(ttl=3))
    net.expect_nothing()


def test_the_spare_path_carries_traffic_once_it_is_routed(net):
    net.set_link("s1", "s2", up=False)
    net.send("h1", datagram(ttl=64))
    net.expect_nothing()

    net.switch("s1").modify("routes", ["10.0.0.2/32"], "forward", [H2, net.port("s1", "s3")])
    net.send("h1", datagram(ttl=64))
    net.expect("s3-p2", datagram(ttl=62))
    net.expect("h2", datagram(ttl=61))
