"""`hire demo`: a scenario on a testbed of its own."""

from functools import partial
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
            metavar="[SCENARIO]",
            help="sharing (the default), training, elastic, faults, all-services, or a service.",
        ),
    ] = None,
    switch: options.SwitchKind = "auto",
    net: options.NetKind = "auto",
    topology: Annotated[str | None, options.TOPOLOGY] = None,
    bandwidth: options.Bandwidth = None,
    oversubscription: options.Oversubscription = None,
    delay: options.Delay = None,
    policy: options.PolicyName = DEFAULT_POLICY,
    option: options.PolicyOptions = None,
    trace: Annotated[Path | None, typer.Option(metavar="PATH", help="Play this trace's first jobs.")] = None,
    jobs: Annotated[int, typer.Option(min=1, max=200, metavar="N", help="How many of them.")] = 12,
    steps: Annotated[
        int | None, typer.Option(min=1, max=5000, metavar="N", help="Of training. Default: 40.")
    ] = None,
    chart: Annotated[
        Path | None, options.flag("FILE", "Of training: a .png, .svg or .pdf. Default: results/training.png.")
    ] = None,
    seed: options.Seed = 0,
    pcap: options.PcapFolder = None,
    as_json: options.AsJson = False,
) -> None:
    """Start a testbed (default: fat-tree:4), play a scenario, check its answers, and clean up."""
    from hire.bench.links import slowed
    from hire.cluster import cluster_on
    from hire.controlplane.network.description import check_limits
    from hire.demo import training
    from hire.demo.context import DemoContext
    from hire.demo.scenarios import SCENARIOS
    from hire.scheduler.requests.compstore import load_compstore
    from hire.testbed.setups import choose

    if trace and scenario:
        raise InputError("give either a scenario or --trace")
    chosen = options.policy_choice(policy, option)
    chosen.load_live()
    name = choice("scenario", scenario or "sharing", [*SCENARIOS, "training"])
    shaping = options.shaping(bandwidth, oversubscription, delay)
    if name == "training":
        graph = slowed(load_compstore().topology(topology or training.TOPOLOGY), shaping, training.BANDWIDTH)
    elif steps or chart:
        raise InputError(f"{'--steps' if steps else '--chart'} is only for the scenario training")
    else:
        graph = load_compstore().topology(topology or "fat-tree:4").shaped(shaping)
    check_limits(graph)
    if trace:
        from hire.demo.trace import trace_scenario

        play = trace_scenario(trace, topology or "fat-tree:4", jobs, seed)
    elif name == "training":
        chart = options.chart_file(chart or Path("results/training.png"))
        play = partial(training.training, steps=steps or training.STEPS, chart=chart)
    else:
        play = SCENARIOS[name]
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
    options.show(as_json, report | {"rounds": stage.rounds} | stage.results, ["", verdict])
    raise typer.Exit(1 if failed else 0)
