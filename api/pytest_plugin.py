"""Fixtures for P4Runtime integration tests, found by entry point. docs/testing.md explains them."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hire.cluster import LiveCluster
    from hire.testbed.programmed.network import P4Network
    from hire.testbed.switches.bare import BareSwitch


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hire")
    group.addoption(
        "--hire-switch", choices=("builtin", "bmv2", "auto"), default="builtin", help="the switch"
    )
    group.addoption("--hire-net", choices=("local", "mininet", "auto"), default="local", help="the network")
    group.addoption(
        "--p4-coverage",
        action="store_true",
        help="list the P4 tables, actions and branches that no test reached",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "hire(topology, **options): arguments of live_cluster for hire_cluster"
    )
    if config.getoption("p4_coverage"):
        config.pluginmanager.register(_P4Coverage(config))


class _P4Coverage:
    """Gathers the coverage of every switch, from xdist's workers too, and prints it after the tests."""

    def __init__(self, config: pytest.Config) -> None:
        from hire.testbed.switches.coverage import CoverageTally, tallies

        self._tally = CoverageTally()
        tallies.append(self._tally)
        config.add_cleanup(lambda: tallies.remove(self._tally))

    @pytest.hookimpl(trylast=True)  # after the fixtures of a whole session have closed their switches
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output["p4_coverage"] = pickle.dumps(list(self._tally.programs.values()))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if found := getattr(node, "workeroutput", {}).get("p4_coverage"):
            self._tally.add(pickle.loads(found))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("P4 coverage")
        for line in self._tally.report():
            terminalreporter.line(line)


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
    """Call it with a P4 source, or with p4c's JSON and P4Info, to get a switch that runs that program."""
    from hire.testbed.switches.bare import bare_switch

    kind = request.config.getoption("hire_switch")
    with ExitStack() as stack:
        yield lambda *files, **options: stack.enter_context(bare_switch(*files, **{"kind": kind} | options))


@pytest.fixture
def p4_network(request: pytest.FixtureRequest) -> Iterator[Callable[..., "P4Network"]]:
    """Call it with a topology, and any programs and entries that it does not name, to get that network."""
    from hire.testbed.programmed.network import p4_network

    setup = {"switch": request.config.getoption("hire_switch"), "net": request.config.getoption("hire_net")}
    with ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(p4_network(*given, **setup | options))
