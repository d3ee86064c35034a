"""The testbed that `hire up` keeps: found again by a new controller, and reclaimed after a crash."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
LENT_FILE = "lent"
"""Marks the testbed of `hire net`, which no controller may adopt."""


def own_testbeds(state: StateFolder) -> list[Testbed]:
    """Those that were started for this state folder, running or not. There is one, unless folders were moved.

    The folder links to its testbed, which names the folder in return. Either link is enough once the folder
    has been moved or deleted. But a copy of the folder does not own the original's testbed.
    """
    linked = state.testbed.resolve()
    candidates = dict.fromkeys([linked, *Path(tempfile.gettempdir()).resolve().glob(f"{FOLDER_PREFIX}*")])

    def is_own(folder: Path) -> bool:
        with suppress(OSError):
            owner = StateFolder((folder / OWNER_FILE).readlink())
            if owner.folder.resolve() == state.folder.resolve():
                # Anyone can make a folder in the temporary one.
                return folder == linked or folder.lstat().st_uid == os.geteuid()
            return folder == linked and owner.testbed.resolve() != folder
        return False

    return [Testbed(each) for each in candidates if each.name.startswith(FOLDER_PREFIX) and is_own(each)]


def _link(state: StateFolder, testbed: Testbed) -> None:
    for link, target in ((testbed.folder / OWNER_FILE, state.folder), (state.testbed, testbed.folder)):
        link.unlink(missing_ok=True)
        link.symlink_to(target)


@contextmanager
def lent_to(state: StateFolder) -> Iterator[Callable[[Testbed], None]]:
    """Gives a function that makes a testbed the folder's until the block ends, for `hire exec` and others."""

    def link(testbed: Testbed) -> None:
        (testbed.folder / LENT_FILE).touch()
        _link(state, testbed)

    if state.in_use or any(testbed.running for testbed in own_testbeds(state)):
        raise InputError(
            f"something runs for {state.folder}; end it with `hire down`, or choose another --state"
        )
    with ExitStack() as stack:
        if not state.journal.exists():  # a stopped cluster's files stay as they are
            stack.enter_context(state.borrowed())
        stack.callback(state.testbed.unlink, missing_ok=True)
        yield link


def adoptable(
    state: StateFolder, topology: Topology | None, switch: str, net: str
) -> tuple[Testbed, Setup] | None:
    """The testbed that outlived the last controller, provided that it is what the user now asks for."""
    testbed = next((each for each in own_testbeds(state) if each.running and each.socket.exists()), None)
    if testbed is None:
        return None
    if (testbed.folder / LENT_FILE).exists():
        raise InputError(f"`hire net` runs for {state.folder}; end it, or choose another --state")
    about = testbed.ask("about")
    running = read_description(testbed.folder).topology
    same = topology is None or as_document(topology) == running
    if not (same and switch in ("auto", about["switch"]) and net in ("auto", about["net"])):
        raise InputError(
            f"a testbed with another topology, switch or net still runs for {state.folder};"
            " leave those flags out to adopt it, or end it with `hire down`"
        )
    _link(state, testbed)
    return testbed, Setup(about["switch"], about["net"], "adopted as it runs")


def start_testbed(state: StateFolder, topology: Topology, setup: Setup, pcap: Path | None) -> Testbed:
    stop_testbed(state)
    testbed = new_testbed(partial(describe, topology))
    try:
        _link(state, testbed)
        launch(testbed, setup, pcap, exit_with_parent=False)
    except BaseException:
        testbed.stop()
        raise
    return testbed


def stop_testbed(state: StateFolder) -> bool:
    """Returns whether one was running."""
    running = False
    for testbed in own_testbeds(state):
        if testbed.running and testbed.lock.stat().st_uid != os.geteuid() != 0:
            raise HireError("the testbed belongs to another user")
        running |= testbed.running
        testbed.stop()
    if state.testbed.is_symlink():
        state.testbed.unlink(missing_ok=True)
    return running


def stop_controller(state: StateFolder) -> bool:
    """Returns whether one was running."""
    if not state.in_use:
        return False

    def has_ended() -> bool:
        # One that is still starting, or is ending by itself, does not answer.
        with suppress(HireError):
            Remote(state.folder).call("POST", "/v1/stop")
        return not state.in_use

    if not wait_until(has_ended, STOP_TIMEOUT_S, poll_s=0.1):
        raise HireError(f"the controller in {state.folder} has not ended after {STOP_TIMEOUT_S} s")
    return True
