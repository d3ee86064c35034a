"""The testbed that `hire up` keeps: found again by a new controller, and reclaimed after a crash."""

import os
from functools import partial
from pathlib import Path

from hire.common.errors import HireError, InputError
from hire.common.processes import wait_until
from hire.controlplane.daemon.remote import Remote
from hire.controlplane.daemon.state_folder import StateFolder
from hire.testbed.launcher import FOLDER_PREFIX, Testbed, launch, new_testbed
from hire.testbed.network.blueprint import describe, read_description
from hire.testbed.setups import Setup
from hire.topologies.graph import Topology
from hire.topologies.loader import as_document

STOP_TIMEOUT_S = 30
OWNER_FILE = "owner"


def own_testbed(state: StateFolder) -> Testbed | None:
    """The one that was started for this state folder, running or not. It names the folder in return."""
    folder = state.testbed.resolve()
    owner = folder / OWNER_FILE
    ours = (
        folder.name.startswith(FOLDER_PREFIX) and owner.exists() and owner.resolve() == state.folder.resolve()
    )
    return Testbed(folder) if state.testbed.is_symlink() and ours else None


def adoptable(
    state: StateFolder, topology: Topology | None, switch: str, net: str
) -> tuple[Testbed, Setup] | None:
    """The testbed that outlived the last controller, provided that it is what the user now asks for."""
    testbed = own_testbed(state)
    if testbed is None or not testbed.running or not testbed.socket.exists():
        return None
    about = testbed.ask("about")
    running = read_description(testbed.folder).topology
    same = topology is None or as_document(topology) == running
    if not (same and switch in ("auto", about["switch"]) and net in ("auto", about["net"])):
        raise InputError(
            f"a testbed with another topology, switch or net still runs for {state.folder};"
            " leave those flags out to adopt it, or end it with `hire down`"
        )
    return testbed, Setup(about["switch"], about["net"], "adopted as it runs")


def start_testbed(state: StateFolder, topology: Topology, setup: Setup, pcap: Path | None) -> Testbed:
    stop_testbed(state)
    testbed = new_testbed(partial(describe, topology))
    (testbed.folder / OWNER_FILE).symlink_to(state.folder)
    state.testbed.symlink_to(testbed.folder)
    launch(testbed, setup, pcap, exit_with_parent=False)
    return testbed


def stop_testbed(state: StateFolder) -> bool:
    """Returns whether one was running."""
    testbed = own_testbed(state)
    running = bool(testbed and testbed.running)
    if testbed:
        if running and testbed.lock.stat().st_uid != os.geteuid() != 0:
            raise HireError("the testbed belongs to another user")
        testbed.stop()
    if state.testbed.is_symlink():
        state.testbed.unlink(missing_ok=True)
    return running


def stop_controller(state: StateFolder) -> bool:
    """Returns whether one was running."""
    if not state.in_use:
        return False
    Remote(state.folder).call("POST", "/v1/stop")
    if not wait_until(lambda: not state.in_use, STOP_TIMEOUT_S):
        raise HireError(f"the controller in {state.folder} has not ended after {STOP_TIMEOUT_S} s")
    return True
