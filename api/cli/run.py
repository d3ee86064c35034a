"""`hire run`: a cluster that lasts as long as some requests, or the jobs of a trace, do."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hire.cli import options, playback, tables, up
from hire.cli.logs import labelled, print_entry
from hire.common.errors import HireError, InputError
from hire.common.types import Json
from hire.common.units import parse_duration
from hire.controlplane.daemon.remote import POLL_S, is_over
from hire.controlplane.timing import GIVE_UP_AFTER
from hire.scheduler.defaults import DEFAULT_POLICY
from hire.testbed.setups import choose

if TYPE_CHECKING:
    from hire.cluster import LiveCluster
    from hire.scheduler.framework.loading import PolicyChoice
    from hire.scheduler.requests.compstore import CompStore
    from hire.scheduler.requests.parsing import Request

STUCK_S = 10.0
"""How long the requests that are left may all be pending, since a failed machine may come back."""
_ROUTINE = ("being installed", "being removed", "being placed", "waiting for a round")
"""Reasons that are no news."""


def run(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[REQUEST]...", help="YAML or JSON files.")
    ] = None,
    trace: Annotated[
        list[Path] | None, options.flag("PATH", "Play a trace of `hire sim` instead; repeatable.")
    ] = None,
    mu: Annotated[
        float | None, options.flag("0..1", "The share of its jobs with an INC alternative. Default: 1.")
    ] = None,
    services: Annotated[
        str | None, options.flag("A=3,B", "The mix that its jobs draw from, if they name no service.")
    ] = None,
    precedence: Annotated[
        bool, typer.Option("--precedence", help="Its groups wait until their parents have finished.")
    ] = False,
    out: Annotated[Path | None, options.flag("DIR", "Write its result there, as `hire sim` does.")] = None,
    topology: Annotated[str | None, options.TOPOLOGY] = None,
    bandwidth: options.Bandwidth = None,
    oversubscription: options.Oversubscription = None,
    delay: options.Delay = None,
    switch: options.SwitchKind = "auto",
    net: options.NetKind = "auto",
    port: up.Port = 0,
    policy: options.PolicyName = DEFAULT_POLICY,
    option: options.PolicyOptions = None,
    switches: options.Switches = "homogeneous",
    seed: options.Seed = 0,
    compstore: options.CompStoreFile = None,
    program: options.ProgramFolder = None,
    pcap: options.PcapFolder = None,
    record: up.Record = None,
    give_up_after: up.GiveUpAfter = GIVE_UP_AFTER,
    policy_timeout: up.PolicyTimeout = up.POLICY_TIMEOUT,
    allow_tcp_commands: up.AllowTcpCommands = False,
    state: Annotated[
        Path | None, options.flag("DIR", "Lets other commands find the cluster while it runs.", "--state")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Start a cluster (default: fat-tree:4), run requests or a trace, and exit 0 if all succeeded."""
    from hire.cluster import cluster_on
    from hire.controlplane.daemon.assembly import Options

    if bool(files) == bool(trace):
        raise InputError("give either request files or --trace")
    for name, value in {"mu": mu, "services": services, "precedence": precedence or None, "out": out}.items():
        if files and value is not None:
            raise InputError(f"--{name} is only for --trace")
    if trace and (record or policy_timeout != up.POLICY_TIMEOUT):
        flag = "--record" if record else "--policy-timeout"
        raise InputError(f"{flag} is not for --trace, whose policy runs outside the controller")
    give_up_s = options.parsed("--give-up-after", give_up_after, parse_duration) / 1000
    with redirect_stdout(sys.stderr):
        live_policy = (
            options.policy_choice(policy, option) if files else options.policy_choice(DEFAULT_POLICY, None)
        )
        settings = Options.from_flags(compstore, live_policy, program, record)
    store = settings.compstore
    requests = _read(files, store) if files else []
    shaped = store.topology(topology or "fat-tree:4").shaped(
        options.shaping(bandwidth, oversubscription, delay)
    )
    graph = shaped.with_setup(switches, list(store.services), seed)
    flags = {
        "compstore": compstore,
        "program": program,
        "record": record,
        "port": port,
        "give_up_after": give_up_s,
        "policy_timeout": up.policy_timeout_s(policy_timeout),
        "allow_tcp_commands": allow_tcp_commands,
    }
    setup = choose(switch, net, graph)

    @contextmanager
    def running(chosen: "PolicyChoice") -> Iterator["LiveCluster"]:
        with cluster_on(graph, setup, chosen, pcap, state, **flags) as cluster:
            page = cluster.state.read_endpoint()["page"]
            options.progress.print(f"{setup}\nLive page: {page}", soft_wrap=True)
            yield cluster

    if trace:
        drawing = {"trace": trace, "mu": mu, "services": services, "seed": seed, "compstore": compstore}
        machines = {"topology": topology or "fat-tree:4", "switches": switches}
        links = {"bandwidth": bandwidth, "oversubscription": oversubscription, "delay": delay}
        scheduling = {"policy": policy, "options": options.key_values(option), "precedence": precedence}
        config = playback.sim_config(drawing | machines | links | scheduling, graph)
        raise typer.Exit(not playback.play(config, running, settings.program, out, as_json))
    with running(settings.policy) as cluster:
        # Services first, so that the commands find them.
        for request in sorted(requests, key=lambda request: bool(request.commands)):
            cluster.submit(request.document)
        jobs = [request.name for request in requests if request.commands]
        statuses = [cluster.request(request.name) for request in requests]
        options.progress.print(tables.placements(statuses))
        label = len(jobs) > 1 or any(map(labelled, statuses))
        if not any(status["state"] == "rejected" for status in statuses):
            for name, entry in _follow(cluster, jobs):
                if not as_json:
                    print_entry(entry, label, name if len(jobs) > 1 else "")
        statuses = [cluster.request(request.name) for request in requests]
        output = {name: list(cluster.logs(name)) for name in jobs} if as_json else {}
    failed = [status for status in statuses if not _did_well(status, status["name"] in jobs)]
    if as_json:
        options.print_json({"succeeded": not failed, "requests": statuses, "logs": output})
    for line in tables.notes(statuses):
        options.progress.print(line, soft_wrap=True)
    raise typer.Exit(bool(failed))


def _read(files: Sequence[Path], compstore: "CompStore") -> list["Request"]:
    from hire.scheduler.requests.parsing import read_request

    found: dict[str, tuple[Path, Request]] = {}
    for path in files:
        if path.suffix.lower() in (".csv", ".tsv"):
            raise InputError(f"{path}: a table is no request; to play it, write --trace before it")
        request = read_request(path, compstore)
        other, known = found.setdefault(request.name, (path, request))
        if known != request:
            raise InputError(f"{path}: its request has the same name as that of {other}")
    requests = [request for _, request in found.values()]
    if not any(request.commands for request in requests):
        raise InputError(
            "no request has a command to run; for services alone, use `hire up` and `hire submit`"
        )
    return requests


def _did_well(status: Json, has_commands: bool) -> bool:
    """A request without commands is a service for the others, which only has to have gone live."""
    return status["state"] == "succeeded" if has_commands else status["live_at"] is not None


def _follow(cluster: "LiveCluster", names: Sequence[str]) -> Iterator[tuple[str, Json]]:
    """The requests' output until they have ended, or all that are left have no hope of room."""
    cursors, told, testbed = dict.fromkeys(names, ""), dict[str, str](), cluster.testbed
    placed_at = time.monotonic()
    while cursors and time.monotonic() - placed_at < STUCK_S:
        for name in list(cursors):
            status = cluster.request(name)
            page = cluster.read_logs(name, cursors[name])
            cursors[name] = page["cursor"]
            yield from ((name, entry) for entry in page["entries"])
            if is_over(status):
                del cursors[name]
            elif status["reason"] not in (None, told.get(name), *_ROUTINE):
                told[name] = status["reason"]
                options.progress.print(f"{name}: {status['reason']}", soft_wrap=True)
            if status["state"] != "pending":
                placed_at = time.monotonic()
        if not testbed.running:
            raise HireError("the testbed has ended")
        time.sleep(POLL_S if cursors else 0)
