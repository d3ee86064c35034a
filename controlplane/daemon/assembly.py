"""Puts a controller together from its parts."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from hire.common.errors import InputError
from hire.common.files import make_private, private_folder
from hire.controlplane.lifecycle.agent_client import AgentClient
from hire.controlplane.lifecycle.catalogue import Catalogue, plugins
from hire.controlplane.lifecycle.context import ControllerContext
from hire.controlplane.lifecycle.controller import Controller
from hire.controlplane.lifecycle.deployer import Deployer
from hire.controlplane.lifecycle.journal import Journal
from hire.controlplane.lifecycle.moves import Moves
from hire.controlplane.lifecycle.provenance import IssuedIds, JournalBehindError, check_journal
from hire.controlplane.lifecycle.rounds import POLICY_TIMEOUT_S, RoundRunner
from hire.controlplane.lifecycle.runtime import ContainerRuntime
from hire.controlplane.network.description import Network
from hire.controlplane.network.switch_manager import Connect, SwitchManager
from hire.controlplane.p4runtime.arbitration import TakeOver
from hire.controlplane.p4runtime.session import Pipeline, Session
from hire.controlplane.timing import Timing
from hire.hosts.directory import Directory
from hire.p4src.program import Program
from hire.scheduler.framework.loading import PolicyChoice
from hire.scheduler.live.recording import RecordingScheduler, opening_line
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.requests.compstore import CompStore, load_compstore


@dataclass(frozen=True)
class Options:
    """All that a controller is configured with, besides its network."""

    compstore: CompStore = field(default_factory=load_compstore)
    policy: PolicyChoice = field(default_factory=PolicyChoice)
    program: Program = field(default_factory=Program)
    journal: Path | None = None
    bindings: Path | None = None
    """Where to publish, if the network's description does not say."""
    logs: Path | None = None
    """Where containers' output is kept. By default, beside the bindings."""
    record: Path | None = None
    timing: Timing = field(default_factory=Timing)
    policy_timeout: float = POLICY_TIMEOUT_S
    trust_journal: bool = False
    """Go on even if the network holds what the journal does not know."""
    take_over: bool = False
    """Outbid whoever holds the switches."""
    allow_tcp_commands: bool = False
    """Take requests that have commands over TCP too."""

    @classmethod
    def from_flags(
        cls,
        compstore: Path | None,
        policy: PolicyChoice,
        program: Path | None,
        record: Path | None = None,
        give_up_after: float = Timing.give_up_after,
    ) -> Self:
        """Checks the flags of `hire up`, before any network is started."""
        built = Program(program) if program else Program()
        if not built.manifest.is_file():
            raise InputError(f"{built.folder} holds no program; make one with `hire build --out`")
        if not built.is_current:
            raise InputError(f"{built.folder} was built from other P4 sources; run `hire build` again")
        if record and not _is_writable_file(record):
            raise InputError(f"{record} is not a file that can be written")
        options = cls(
            load_compstore(compstore),
            policy,
            built,
            record=record,
            timing=Timing(give_up_after=give_up_after),
        )
        options.policy.load_live()
        plugins()
        return options


def _is_writable_file(path: Path) -> bool:
    if path.exists():
        return path.is_file() and os.access(path, os.W_OK)
    return path.parent.is_dir() and os.access(path.parent, os.W_OK)


def append_to(recording: Path, line: str) -> None:
    """A full disk spoils the recording, and must not end the controller."""
    try:
        with recording.open("a", encoding="utf-8") as file:
            file.write(line)
    except OSError as error:
        logging.getLogger(__name__).warning("%s is incomplete: %s", recording, error.strerror)


@asynccontextmanager
async def open_controller(
    network: Network, options: Options, agent: AgentClient | None = None, connect: Connect | None = None
) -> AsyncIterator[Controller]:
    description = network.description
    if agent is None and description.agent:
        agent = AgentClient(description.agent)
    bindings = description.bindings or options.bindings
    assert bindings is not None
    catalogue = Catalogue(options.compstore, options.program, can_start_tasks=agent is not None)
    parts = network.topology, options.compstore, options.policy.load_live(), catalogue.why_not_live
    connect = connect or partial(Session, take_over=TakeOver() if options.take_over else None)
    switch_manager = SwitchManager(network, Pipeline(options.program), options.timing, connect)
    with Journal(options.journal) as journal:
        ids = IssuedIds(journal)
        try:
            await check_journal(journal, ids, switch_manager, agent, options.trust_journal)
        except JournalBehindError:
            if not options.take_over:
                # A controller that is running explains it better.
                await switch_manager.check_vacant()
            raise
        if options.record:
            record = partial(append_to, options.record)
            options.record.touch()
            make_private(options.record)
            record(opening_line(network.topology, options.compstore, options.policy))
        scheduler = RecordingScheduler(*parts, write=record) if options.record else LiveScheduler(*parts)
        deployer, directory = Deployer(switch_manager, catalogue, agent), Directory(private_folder(bindings))
        context = ControllerContext(
            scheduler,
            options.compstore,
            deployer,
            journal,
            directory,
            options.timing,
            RoundRunner(scheduler, options.policy_timeout),
            ids,
            ContainerRuntime(agent, options.logs or bindings.with_name("logs")),
            Moves(deployer),
        )
        async with (controller := Controller(context)).running():
            yield controller
