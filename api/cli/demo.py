"""`hire demo`: a scenario on a testbed of its own."""

from pathlib import Path
from typing import Annotated

import typer

from hire.cli import options, tables
from hire.common.documents import choice
from hire.common.errors import InputError
from hire.scheduler.defaults import DEFAULT_POLICY


def demo(
    scenario: Annotated[
        str | None,
        typer.Argument(
            metavar="[SCENARIO]", help="sharing (the default), all-services, faults, or a service."
        ),
    ] = None,
    switch: options.SwitchKind = "auto",
    net: options.NetKind = "auto",
    topology: Annotated[str, options.TOPOLOGY] = "fat-tree:4",
    bandwidth: options.Bandwidth = None,
    oversubscription: options.Oversubscription = None,
    delay: options.Delay = None,
    policy: options.PolicyName = DEFAULT_POLICY,
    option: options.PolicyOptions = None,
    trace: Annotated[Path | None, typer.Option(metavar="PATH", help="Play this trace's first jobs.")] = None,
    jobs: Annotated[int, typer.Option(min=1, max=200, metavar="N", help="How many of them.")] = 12,
    seed: options.Seed = 0,
    pcap: options.PcapFolder = None,
    as_json: options.AsJson = False,
) -> None:
    """Start a testbed, play a scenario, send traffic, check the answers, and clean up."""
    from hire.cluster import cluster_on
    from hire.controlplane.network.description import check_limits
    from hire.demo.context import DemoContext
    from hire.demo.scenarios import SCENARIOS
    from hire.scheduler.requests.compstore import load_compstore
    from hire.testbed.setups import choose

    if trace and scenario:
        raise InputError("give either a scenario or --trace")
    chosen = options.policy_choice(policy, option)
    chosen.load_live()
    graph = load_compstore().topology(topology).shaped(options.shaping(bandwidth, oversubscription, delay))
    check_limits(graph)
    if trace:
        from hire.demo.trace import trace_scenario

        play = trace_scenario(trace, jobs, seed)
    else:
        play = SCENARIOS[choice("scenario", scenario or "sharing", list(SCENARIOS))]
    setup = choose(switch, net, graph)

    def say(part: object) -> None:
        if not as_json:
            options.show(False, part, tables.report(part) if isinstance(part, dict) else [part])

    say(str(setup))
    with cluster_on(graph, setup, chosen, pcap) as cluster:
        stage = DemoContext(cluster, graph, seed, say)
        stage.play(play)
    failed = sum(not check["ok"] for check in stage.checks)
    report = {"switch": setup.switch, "net": setup.net, "ok": not failed, "checks": stage.checks}
    verdict = (
        f"{failed} of {len(stage.checks)} checks FAILED."
        if failed
        else f"All {len(stage.checks)} checks passed."
    )
    options.show(as_json, report | {"rounds": stage.rounds}, ["", verdict])
    raise typer.Exit(1 if failed else 0)
