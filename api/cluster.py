"""A testbed with its controller, as one object."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from hire.common.errors import HireError
from hire.common.units import parse_duration
from hire.controlplane.daemon.process import ControllerProcess
from hire.controlplane.daemon.remote import Remote
from hire.controlplane.daemon.state_folder import StateFolder
from hire.controlplane.timing import GIVE_UP_AFTER
from hire.scheduler.defaults import DEFAULT_POLICY
from hire.scheduler.framework.loading import PolicyChoice, PolicySpec
from hire.scheduler.requests.compstore import load_compstore
from hire.testbed.launcher import Testbed, launched, new_testbed
from hire.testbed.network.blueprint import describe
from hire.testbed.setups import NetKind, Setup, SwitchKind, choose
from hire.topologies.graph import Topology
from hire.topologies.speeds import Shaping


class LiveCluster(Remote):
    """The controller's API, and the testbed under it."""

    def __init__(self, state: str | Path, controller: ControllerProcess | None = None) -> None:
        super().__init__(state)
        self._controller = controller

    @property
    def testbed(self) -> Testbed:
        agent = self.call("GET", "/v1/network").get("agent") if not self.state.testbed.exists() else None
        folder = Path(agent).parent if agent else self.state.testbed.resolve()
        if not (testbed := Testbed(folder)).running:
            raise HireError(f"the controller in {self.state.folder} is not on a running testbed of ours")
        return testbed

    def open(self, composite: str, host: str | None = None, **options: Any) -> Any:
        """The client of `request/composite`, as if on `host`."""
        return self.testbed.open(composite, host, **options)

    def kill_controller(self) -> None:
        self._own_controller().kill()

    def start_controller(self) -> None:
        self._own_controller().start()

    def _own_controller(self) -> ControllerProcess:
        if self._controller is None:
            raise HireError("this controller was started by someone else")
        return self._controller


class _Unnamed(str):
    """The default state folder, as opposed to the same name given by a caller."""


_DEFAULT_STATE = _Unnamed(".hire")


def connect(state: str | Path = _DEFAULT_STATE) -> LiveCluster:
    """To what `hire up` started. As for the commands, the default is `HIRE_STATE`, or else `.hire`."""
    return LiveCluster(os.environ.get("HIRE_STATE") or state if state is _DEFAULT_STATE else state)


@contextmanager
def cluster_on(
    topology: Topology,
    setup: Setup,
    policy: PolicyChoice,
    pcap: Path | None = None,
    state: Path | None = None,
    **flags: object,
) -> Iterator[LiveCluster]:
    """It leaves nothing behind, in its `state` folder either."""
    with ExitStack() as stack:
        if state:
            stack.enter_context(StateFolder(state).borrowed())
        testbed = new_testbed(partial(describe, topology))
        stack.callback(shutil.rmtree, testbed.folder, ignore_errors=True)
        # Inside the testbed's folder, so that it goes even if this process is killed.
        state = state or Path(tempfile.mkdtemp(prefix="state-", dir=testbed.folder))
        controller = ControllerProcess(testbed.description, state, True, policy, **flags)
        cluster = LiveCluster(state, controller)
        cluster.state.testbed.symlink_to(testbed.folder)
        with ExitStack() as starting:
            starting.callback(controller.kill)
            controller.start(meanwhile=lambda: stack.enter_context(launched(testbed, setup, pcap)))
            stack.push(starting.pop_all())
        yield cluster


@contextmanager
def live_cluster(
    topology: str | Path = "fat-tree:4",
    *,
    bandwidth: str | None = None,
    oversubscription: str | float | None = None,
    delay: str | None = None,
    switch: SwitchKind | Literal["auto"] = "auto",
    net: NetKind | Literal["auto"] = "auto",
    compstore: str | Path | None = None,
    policy: PolicySpec = DEFAULT_POLICY,
    options: Mapping[str, object] | None = None,
    program: str | Path | None = None,
    pcap: str | Path | None = None,
    record: str | Path | None = None,
    give_up_after: str | float = GIVE_UP_AFTER,
) -> Iterator[LiveCluster]:
    """Starts a testbed and a controller, which end with the block or with this process."""
    chosen = PolicyChoice(policy, options)
    chosen.load_live()
    graph = (
        load_compstore(compstore)
        .topology(topology)
        .shaped(Shaping.from_flags(bandwidth, oversubscription, delay))
    )
    flags: dict[str, Any] = {
        "compstore": compstore,
        "program": program,
        "record": record,
        "give_up_after": parse_duration(give_up_after) / 1000,
    }
    with cluster_on(
        graph, choose(switch, net, graph), chosen, Path(pcap) if pcap else None, **flags
    ) as cluster:
        yield cluster
