"""`hire bench`: a service beside its server flavors, on a testbed of its own."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from hire.cli import options
from hire.cli.options import flag
from hire.common.documents import choice, fold
from hire.common.errors import InputError
from hire.common.units import counted, format_size, parse_duration, parse_size, significant

if TYPE_CHECKING:
    from hire.bench.comparison import Comparison
    from hire.bench.plans import Plan

LARGEST_BYTES = {"cache": 1_000_000, "replicator": 128, "aggregator": 64_000_000}


def _count(about: str, most: int) -> Any:
    return typer.Option(min=1, max=most, metavar="N", help=about, show_default=False)


def bench(
    service: Annotated[str, typer.Argument(metavar="SERVICE", help="One of the nine, such as sharp.")],
    switch: options.SwitchKind = "auto",
    net: options.NetKind = "auto",
    topology: Annotated[str | None, options.TOPOLOGY] = None,
    bandwidth: Annotated[
        str | None, flag("RATE|none", "Of each link. Default: 500kbit to 2Mbit, by service.")
    ] = None,
    oversubscription: options.Oversubscription = None,
    delay: options.Delay = None,
    clients: Annotated[int | None, _count("Clients or workers, each on a host. Default: 8.", 32)] = None,
    servers: Annotated[int | None, _count("Stores, replicas or parameter servers, likewise.", 32)] = None,
    size: Annotated[str | None, flag("BYTES", "Of a value or a vector, such as 64B or 1MB.")] = None,
    keys: Annotated[int | None, _count("Keys of a cache, or words of daiet.", 1_000_000)] = None,
    parameter: Annotated[
        list[str] | None, flag("KEY=VALUE", "Of the service, as in a request: sram=4MB. Repeatable.")
    ] = None,
    duration: Annotated[str, typer.Option(metavar="TIME", help="How long each flavor is timed.")] = "4s",
    seed: options.Seed = 0,
    chart: Annotated[
        Path | None, flag("FILE", "A .png, .svg or .pdf. Default: results/bench-SERVICE.png.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure a service beside its best server flavor, on the same hosts and links."""
    from hire.bench.comparison import compare
    from hire.bench.links import describe_links
    from hire.bench.plans import PLANS
    from hire.cluster import cluster_on
    from hire.controlplane.network.description import check_limits
    from hire.scheduler.framework.loading import PolicyChoice
    from hire.testbed.setups import choose

    plan = PLANS[choice("service", service, list(PLANS))]
    plan = _with_flags(plan, clients, servers, size, keys, duration)
    # Where the service's switches go on someone else's topology is for the scheduler to say.
    kept = {key: value for key, value in plan.parameters.items() if not (topology and key == "locality")}
    plan = replace(plan, seed=seed, parameters=kept | options.key_values(parameter, "--parameter"))
    chart = options.chart_file(chart or Path(f"results/bench-{plan.service}.png"))
    if fold(bandwidth) == "none":
        plan, bandwidth = replace(plan, bandwidth=None), None
    graph = plan.network(topology, options.shaping(bandwidth, oversubscription, delay))
    check_limits(graph)
    requests = plan.requests(graph)
    setup = choose(switch, net, graph)

    def say(text: str) -> None:
        if not as_json:
            options.show(False, None, [text])

    conditions = (
        f"{counted(plan.clients, 'client')} and {counted(plan.servers, 'server')}; {plan.about}; "
        f"{topology or plan.topology} with {describe_links(graph)}"
    )
    say(f"{setup}\n{conditions}")
    with cluster_on(graph, setup, PolicyChoice()) as cluster:
        comparison = compare(cluster, graph, plan, requests, lambda flavor: say(f"Measuring {flavor}"))

    from hire.bench.chart import draw_comparison

    verdict = (
        f"{plan.service} has {comparison.speedup:.2f} times the throughput of {comparison.server.flavor}"
    )
    report = {"switch": setup.switch, "net": setup.net, "conditions": conditions} | comparison.as_json()
    options.show(as_json, report, ["", _table(comparison), f"\n{verdict}. All answers were right."])
    draw_comparison(comparison, verdict, f"{conditions}; switch {setup.switch}, net {setup.net}", chart)
    say(f"Wrote {chart}")


def _with_flags(
    plan: "Plan", clients: int | None, servers: int | None, size: str | None, keys: int | None, duration: str
) -> "Plan":
    for name, given, usual in (("--size", size, plan.size), ("--keys", keys, plan.keys)):
        if given is not None and not usual:
            raise InputError(f"{name} has no meaning for {plan.service}, whose load is {plan.about}")
    size_bytes = plan.size if size is None else options.parsed("--size", size, parse_size)
    if size is not None and not 8 <= size_bytes <= (most := LARGEST_BYTES[plan.template]):
        raise InputError(f"--size: {plan.service} takes from 8B to {format_size(most)}, not {size}")
    if not (milliseconds := options.parsed("--duration", duration, parse_duration)):
        raise InputError("--duration: should be more than 0")
    return replace(
        plan,
        clients=clients or plan.clients,
        servers=servers or plan.servers,
        size=size_bytes,
        keys=keys or plan.keys,
        seconds=milliseconds / 1000,
    )


def _table(comparison: "Comparison") -> Table:
    table = Table("Flavor", box=None, pad_edge=False)
    for heading in (comparison.inc.unit, "p50, ms", "p99, ms", "Calls"):
        table.add_column(heading, justify="right")
    table.add_column("Busiest link" if comparison.inc.busiest_link else "")
    for each in (comparison.inc, *comparison.on_servers):
        figures = (f"{significant(figure):,g}" for figure in (each.throughput, each.p50_ms, each.p99_ms))
        link = "" if each.utilization is None else f"{each.busiest_link}, {each.utilization:.0%}"
        table.add_row(each.flavor, *figures, f"{each.calls:,}", link)
    return table
