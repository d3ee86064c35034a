"""Commands for users' own P4 programs: a network of them, one switch, and compiling."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hire.cli import options
from hire.common.errors import InputError

if TYPE_CHECKING:
    from hire.testbed.programmed.network import P4Network

LOG_POLL_S = 0.2

Command = Annotated[
    list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="Run this, and end with its status.")
]
CpuPort = Annotated[int | None, options.flag("PORT", "The port of packet-in and packet-out. Default: 255.")]
LogLevel = Annotated[str, typer.Option(metavar="trace|debug|info|warn|error|off", help="Of the switches.")]


def net(
    topology: Annotated[str, typer.Argument(metavar="TOPOLOGY", help="A file, a family or a ready name.")],
    command: Command = None,
    program: Annotated[
        list[str] | None, options.flag("[SWITCH=]FILE", "A .p4 file or p4c's JSON, in place of the files'.")
    ] = None,
    entries: Annotated[
        list[str] | None, options.flag("SWITCH=FILE", "Runtime JSON or CLI commands, in place of the files'.")
    ] = None,
    switch: options.SwitchKind = "auto",
    net: options.NetKind = "auto",
    grpc_port: Annotated[
        int | None, options.flag("PORT", "The first switch's, on 127.0.0.1; 0 for any. Default: 50051.")
    ] = None,
    device_id: Annotated[int | None, options.flag("N", "The first switch's. Default: 0.")] = None,
    cpu_port: CpuPort = None,
    log_level: LogLevel = "info",
    pcap: options.PcapFolder = None,
    prompt: Annotated[bool, typer.Option(help="Without it, run until Ctrl-C or `hire down`.")] = True,
    state: options.StateFolder = options.DEFAULT_STATE,
) -> None:
    """Start a network of switches that run your own P4 programs, with no HIRE controller."""
    from hire.controlplane.daemon.state_folder import StateFolder
    from hire.persistent import lent_to
    from hire.testbed.programmed.network import started
    from hire.testbed.programmed.plan import plan_network, read_wiring
    from hire.testbed.setups import choose

    wiring = read_wiring(topology)
    setup = choose(switch, net, wiring)
    options.console.print(str(setup), soft_wrap=True)
    for position, each in enumerate(wiring.switches.values()):
        each.grpc_port = wiring.first_grpc_port + position if each.grpc_port is None else each.grpc_port
    in_python = prompt and not command and setup.net == "local"
    flags = {"grpc_port": grpc_port, "device_id": device_id, "cpu_port": cpu_port, "log_level": log_level}
    given = {key: value for key, value in flags.items() if value is not None}
    programs, files = _by_switch("--program", program), _by_switch("--entries", entries)
    if "*" in files:
        raise InputError("--entries: write SWITCH=FILE")
    plan = plan_network(wiring, programs, files, tracing=in_python, **given)
    with (
        lent_to(StateFolder(state)) as link,
        started(plan, setup, pcap, observed=in_python) as (network, testbed),
    ):
        link(testbed)
        _show(
            network,
            {
                name: each.program.json_name if each.program else "none"
                for name, each in plan.switches.items()
            },
        )
        if in_python:
            return _python_prompt(network)
        with _printing(network.print_logs):
            if command:
                _run(command)
            elif prompt:
                from hire.testbed.prompt import run_prompt

                run_prompt(testbed)
            else:
                _wait_while(lambda: testbed.running)
    return None


def switch(
    command: Command = None,
    program: Annotated[
        Path | None, options.flag("FILE", "A .p4 file or p4c's JSON. Default: wait for a controller's.")
    ] = None,
    interface: Annotated[
        list[str] | None, options.flag("PORT@NAME", "Attach an interface, as root.", "-i", "--interface")
    ] = None,
    ptf_socket: Annotated[
        Path | None, options.flag("PATH", "Lead the other ports to `ptf --platform nn`, with no root.")
    ] = None,
    switch: options.SwitchKind = "auto",
    grpc_port: Annotated[int, typer.Option(metavar="PORT", help="On 127.0.0.1; 0 for any.")] = 9559,
    device_id: Annotated[int, typer.Option(metavar="N", help="For P4Runtime.")] = 0,
    cpu_port: CpuPort = None,
    log_level: LogLevel = "info",
) -> None:
    """Run one P4Runtime switch in place of simple_switch_grpc, for a controller or for PTF."""
    from hire.testbed.setups import choose
    from hire.testbed.switches.bare import BareSwitch
    from hire.testbed.switches.compiler import program_files
    from hire.testbed.switches.options import P4Program, SwitchOptions
    from hire.testbed.switches.worker import shared_worker

    kind, given = choose(switch, "local").switch, {} if cpu_port is None else {"cpu_port": cpu_port}
    settings: dict[str, Any] = {
        "device_id": device_id,
        "grpc_port": grpc_port,
        "log_level": log_level,
        **given,
    }
    loaded = P4Program.read(*program_files(program)) if program else None
    ports = _interfaces(interface or []), ptf_socket and ptf_socket.absolute()
    arguments = kind, SwitchOptions(tracing=False, **settings), loaded, *ports
    with shared_worker().open("hire.testbed.programmed.exposed:exposed", *arguments) as remote:
        print(f"switch {kind}: P4Runtime at {BareSwitch(remote).address}, device id {device_id}", flush=True)
        with _printing(lambda: print(remote.call("new_log"), end="", flush=True)):
            _run(command) if command else _wait_while(lambda: remote.worker.is_running)


def compile_sources(
    sources: Annotated[list[Path], typer.Argument(metavar="FILE.p4...")],
    out: Annotated[Path | None, options.flag("DIR", "Default: each source's own folder.")] = None,
) -> None:
    """Compile your own P4 programs. Where there is no p4c, as in CI, the results stand in for the sources."""
    from hire.testbed.switches.compiler import compile_into

    for source in sources:
        for file in compile_into(source, out or source.parent):
            print(f"Wrote {file}")


def _by_switch(flag: str, values: list[str] | None) -> dict[str, str]:
    """A value that names no switch is under `*`."""
    found: dict[str, str] = {}
    for value in values or ():
        name, file = value.split("=", 1) if "=" in value and not Path(value).exists() else ("*", value)
        if name in found:
            raise InputError(f"{flag}: {'all switches have' if name == '*' else f'{name} has'} two files")
        found[name] = file
    return found


def _interfaces(values: list[str]) -> dict[int, str]:
    found: dict[int, str] = {}
    for value in values:
        if not (match := re.fullmatch(r"(\d{1,3})@(.+)", value)) or int(match[1]) > 510:
            raise InputError(f"--interface: write PORT@NAME, with a port up to 510, not {value!r}")
        if int(match[1]) in found:
            raise InputError(f"--interface: port {match[1]} is given twice")
        found[int(match[1])] = match[2]
    return found


def _show(network: "P4Network", programs: dict[str, str]) -> None:
    from rich.table import Table

    switches = Table("Switch", "P4Runtime", "Device id", "Program", box=None, pad_edge=False)
    for name, each in network.switches.items():
        switches.add_row(name, each.address, str(each.device_id), Path(programs[name]).stem)
    hosts = Table("Host", "IP", "MAC", "At", box=None, pad_edge=False)
    for name, host in network.hosts.items():
        hosts.add_row(name, host.ip, host.mac, f"{host.switch}-p{host.port}")
    options.show(False, None, [switches, "", hosts, ""] if network.hosts else [switches, ""])


def _python_prompt(network: "P4Network") -> None:
    import code
    import readline  # noqa: F401 (gives the prompt a history)

    from scapy.layers.inet import ICMP, IP, TCP, UDP
    from scapy.layers.l2 import Ether

    names = {"net": network} | {layer.__name__: layer for layer in (Ether, IP, ICMP, TCP, UDP)}
    host = next(iter(network.hosts), "s1-p1")
    banner = (
        "Hosts run programs only under Mininet, so this is Python, with `net` and Scapy's layers.\n"
        f"Try: net.send({host!r}, Ether(dst='ff:ff:ff:ff:ff:ff')); net.collect()"
    )
    code.interact(banner, local=names, exitmsg="")


@contextmanager
def _printing(print_log: Callable[[], None]) -> Iterator[None]:
    """Calls it now and then, and at the end."""
    ended = threading.Event()

    def follow() -> None:
        while not ended.wait(LOG_POLL_S):
            print_log()
        print_log()

    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _run(command: list[str]) -> None:
    from hire.common.processes import with_our_python

    try:
        status = subprocess.run(command, env=with_our_python(os.environ), check=False).returncode
    except OSError as error:
        raise InputError(f"{command[0]}: {error.strerror}") from None
    raise typer.Exit(status if status >= 0 else 128 - status)


def _wait_while(running: Callable[[], bool]) -> None:
    print("Ready. Ctrl-C ends it.", flush=True)
    while running():
        time.sleep(LOG_POLL_S)
