"""`hire up` and `hire down`: a persistent testbed and controller."""

import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hire.cli import options
from hire.common.errors import HireError, InputError
from hire.common.units import parse_duration
from hire.controlplane.daemon.state_folder import StateFolder
from hire.controlplane.timing import GIVE_UP_AFTER
from hire.scheduler.defaults import DEFAULT_POLICY
from hire.testbed.setups import choose, kinds_asked

if TYPE_CHECKING:
    from hire.scheduler.requests.compstore import CompStore
    from hire.topologies.speeds import Shaping


def _flag(name: str, about: str, metavar: str | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=about)


Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The page's port on loopback.")]
Record = Annotated[Path | None, _flag("--record", "Append the run, for `hire replay`.", "FILE")]
GiveUpAfter = Annotated[
    str, _flag("--give-up-after", "How long to wait for a silent machine with the only copy of data.", "TIME")
]
PolicyTimeout = Annotated[
    str, _flag("--policy-timeout", "The most that one call of the policy may take.", "TIME")
]
AllowTcpCommands = Annotated[
    bool, _flag("--allow-tcp-commands", "Let whoever has the loopback port's token run commands.")
]
POLICY_TIMEOUT = "30s"


def policy_timeout_s(given: str) -> float:
    if not (seconds := options.parsed("--policy-timeout", given, parse_duration) / 1000):
        raise InputError("--policy-timeout must be more than 0")
    return seconds


def up(
    topology: Annotated[str | None, options.TOPOLOGY] = None,
    bandwidth: options.Bandwidth = None,
    oversubscription: options.Oversubscription = None,
    delay: options.Delay = None,
    switch: options.SwitchKind = "auto",
    net: options.NetKind = "auto",
    attach: Annotated[
        Path | None, _flag("--attach", "Control the switches that this describes.", "FILE")
    ] = None,
    detach: Annotated[bool, _flag("--detach", "Return once it is up.")] = False,
    prompt: Annotated[bool, _flag("--prompt", "Open Mininet's prompt, and end when it does.")] = False,
    port: Port = 0,
    policy: options.PolicyName = DEFAULT_POLICY,
    option: options.PolicyOptions = None,
    switches: options.Switches = "homogeneous",
    seed: options.Seed = 0,
    compstore: options.CompStoreFile = None,
    program: options.ProgramFolder = None,
    pcap: options.PcapFolder = None,
    record: Record = None,
    give_up_after: GiveUpAfter = GIVE_UP_AFTER,
    policy_timeout: PolicyTimeout = POLICY_TIMEOUT,
    trust_journal: Annotated[
        bool,
        _flag("--trust-journal", "Go on with a journal that is behind the network, at the cost of data."),
    ] = False,
    take_over: Annotated[
        bool, _flag("--take-over", "Outbid the controller that holds the switches.")
    ] = False,
    allow_tcp_commands: AllowTcpCommands = False,
    state_folder: options.StateFolder = options.DEFAULT_STATE,
    as_json: options.AsJson = False,
) -> None:
    """Start a testbed (default: fat-tree:4) and a controller, or a new controller for one that still runs."""
    # Nothing has to be cleaned up yet, and a library that is interrupted as it loads prints a traceback.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    import asyncio

    from hire import persistent
    from hire.controlplane.daemon.assembly import Options
    from hire.controlplane.daemon.process import ControllerProcess
    from hire.controlplane.daemon.serve import serve
    from hire.controlplane.network.description import read_network

    give_up_s = options.parsed("--give-up-after", give_up_after, parse_duration) / 1000
    state, screen = StateFolder(state_folder), sys.stdout
    # What a user's policy prints must not mix with the report.
    with redirect_stdout(sys.stderr):
        settings = Options.from_flags(
            compstore, options.policy_choice(policy, option), program, record, give_up_s
        )
    signal.signal(signal.SIGINT, usual)
    rules: dict[str, Any] = {
        "policy_timeout": policy_timeout_s(policy_timeout),
        "trust_journal": trust_journal,
        "take_over": take_over,
        "allow_tcp_commands": allow_tcp_commands,
    }
    if attach and (topology or pcap or prompt or {switch, net} != {"auto"}):
        raise InputError(
            "--attach starts no testbed, so it takes no --topology, --switch, --net, --pcap or --prompt"
        )
    shaping = options.shaping(bandwidth, oversubscription, delay)
    if attach and shaping.as_document():
        raise InputError(
            "--attach shapes no links, so it takes no --bandwidth, --oversubscription or --delay"
        )
    if detach and prompt:
        raise InputError("--prompt stays in the foreground; after --detach, use `hire prompt`")
    if attach:
        read_network(attach, settings.compstore)
        find = _attached(attach)
    else:
        kinds = kinds_asked(switch, "mininet" if prompt and net == "auto" else net)
        if prompt and kinds[1] == "local":
            raise InputError("--prompt needs --net mininet")
        find = _own_testbed(state, settings.compstore, topology, shaping, switches, seed, kinds, pcap)

    def announce() -> None:
        endpoint = state.read_endpoint() | {"state": str(state.folder), "socket": str(state.socket)}
        ending = "End it with `hire down`." if detach else "Ctrl-C ends it." if not prompt else ""
        lines = [first_line, f"Live page: {endpoint['page']}", f"HIRE is up. {ending}"]
        with redirect_stdout(screen):
            options.show(as_json, facts | endpoint, lines)

    with ExitStack() as undo:
        with state.sole_use():
            description, first_line, facts, started = find()
            if started:
                undo.callback(persistent.stop_testbed, state)
            if not detach and not prompt:
                with redirect_stdout(sys.stderr):
                    asyncio.run(serve(description, state, replace(settings, **rules), port, False, announce))
                persistent.stop_testbed(state)
                return
        flags = {
            "compstore": compstore,
            "program": program,
            "record": record,
            "port": port,
            "give_up_after": give_up_s,
        }
        controller = ControllerProcess(
            description, state.folder, not detach, settings.policy, **flags, **rules
        )
        undo.callback(controller.stop)
        controller.start()
        if detach:
            # It is up, whether or not anyone reads the report.
            undo.pop_all()
        announce()
        if detach:
            return
        from hire.testbed.launcher import Testbed
        from hire.testbed.prompt import run_prompt

        undo.callback(persistent.stop_testbed, state)
        undo.callback(controller.stop)
        run_prompt(Testbed(description.parent))


Finder = Callable[[], tuple[Path, str, dict[str, str], bool]]
"""Gives the network's description, a line and keys that say what it is, and whether it was just started."""


def _attached(description: Path) -> Finder:
    return lambda: (description, f"attached to the switches in {description}", {}, False)


def _own_testbed(
    state: StateFolder,
    compstore: "CompStore",
    spec: str | None,
    shaping: "Shaping",
    switches: str,
    seed: int,
    kinds: tuple[str, str],
    pcap: Path | None,
) -> Finder:
    """Checks the flags now, so that bad ones change nothing."""
    from hire import persistent
    from hire.controlplane.network.description import check_limits

    whole = compstore.topology(spec or "fat-tree:4").shaped(shaping)
    topology = whole.with_setup(switches, list(compstore.services), seed)
    check_limits(topology)

    def find() -> tuple[Path, str, dict[str, str], bool]:
        found = persistent.adoptable(state, topology if spec or shaping.as_document() else None, *kinds)
        setup = found[1] if found else choose(*kinds, topology)
        testbed = found[0] if found else persistent.start_testbed(state, topology, setup, pcap)
        return testbed.description, str(setup), {"switch": setup.switch, "net": setup.net}, not found

    return find


def page(
    logs: Annotated[bool, _flag("--logs", "An address that also shows what containers print.")] = False,
    state_folder: options.StateFolder = options.DEFAULT_STATE,
    as_json: options.AsJson = False,
) -> None:
    """Print the address of the running controller's live page."""
    state = StateFolder(state_folder)
    if not state.endpoint.exists() or not state.in_use:
        raise HireError(f"no controller is running in {state.folder}; start one with `hire up`")
    endpoint = state.read_endpoint()
    if logs and "logs_token" not in endpoint:
        raise HireError("this controller's page shows no logs; end it and start it again")
    address = endpoint["page"] + (f"&logs={endpoint['logs_token']}" if logs else "")
    options.show(as_json, {"page": address}, [address])


def down(
    forget: Annotated[
        bool, _flag("--forget", "Also delete the journal and logs, and so the requests.")
    ] = False,
    state_folder: options.StateFolder = options.DEFAULT_STATE,
    as_json: options.AsJson = False,
) -> None:
    """End the controller and its testbed. The next `hire up` places the journal's requests again."""
    from hire import persistent

    state = StateFolder(state_folder)
    if not state.folder.is_dir() and not persistent.own_testbeds(state):
        raise HireError(f"{state.folder} is not the state folder of any controller")
    stopped = {"controller": persistent.stop_controller(state), "testbed": persistent.stop_testbed(state)}
    if forget:
        state.forget()
    options.show(
        as_json, {"stopped": stopped}, ["HIRE is down." if any(stopped.values()) else "Nothing was running."]
    )
