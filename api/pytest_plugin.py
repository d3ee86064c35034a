"""Fixtures for P4Runtime integration tests, found by entry point. docs/testing.md explains them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hire.cluster import LiveCluster
    from hire.testbed.switches.bare import BareSwitch


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hire")
    group.addoption(
        "--hire-switch", choices=("builtin", "bmv2", "auto"), default="builtin", help="the switch"
    )
    group.addoption("--hire-net", choices=("local", "mininet", "auto"), default="local", help="the network")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "hire(topology, **options): arguments of live_cluster for hire_cluster"
    )


@pytest.fixture
def hire_cluster(request: pytest.FixtureRequest) -> Iterator["LiveCluster"]:
    """A running, empty cluster: fat-tree:4, unless the `hire` marker says otherwise."""
    from hire.cluster import live_cluster

    marker = request.node.get_closest_marker("hire") or pytest.mark.hire().mark
    setup = {"switch": request.config.getoption("hire_switch"), "net": request.config.getoption("hire_net")}
    with live_cluster(*marker.args, **setup | dict(marker.kwargs)) as cluster:
        yield cluster


@pytest.fixture
def p4_switch(request: pytest.FixtureRequest) -> Iterator[Callable[..., "BareSwitch"]]:
    """Call it with p4c's JSON and P4Info files to get a switch that runs that program."""
    from hire.testbed.switches.bare import bare_switch

    kind = request.config.getoption("hire_switch")
    with ExitStack() as stack:
        yield lambda *files, **options: stack.enter_context(bare_switch(*files, **{"kind": kind} | options))
