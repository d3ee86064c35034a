"""`hire sim`: one run of the simulator."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from hire.cli import options, tables
from hire.common.documents import PlacedError, validate
from hire.common.errors import HireWarning, InputError
from hire.common.units import format_size
from hire.scheduler.defaults import DEFAULT_POLICY

if TYPE_CHECKING:
    from hire.sim.config import SimConfig


def _time(about: str) -> Any:
    return typer.Option(metavar="TIME", help=about)


def sim(
    context: typer.Context,
    trace: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="A trace, a request or a model; repeatable. Default: a built-in workload."
        ),
    ] = None,
    workload: Annotated[
        str | None, options.flag("alibaba|training", "The built-in workload to draw. Default: alibaba.")
    ] = None,
    trace_format: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="Default: told from the content.")
    ] = None,
    topology: Annotated[str, options.TOPOLOGY] = "fat-tree:26",
    network: Annotated[
        str,
        typer.Option(metavar="none|fluid", help="With fluid, jobs' traffic shares the links and takes time."),
    ] = "none",
    bandwidth: Annotated[
        str | None, options.flag("RATE", "Of each link, such as 5Mbit. Default: the topology's, or 100Gbit.")
    ] = None,
    oversubscription: options.Oversubscription = None,
    delay: options.Delay = None,
    exact_steps: Annotated[
        int,
        typer.Option(metavar="N", help="Play a job's steps one by one if it has no more, or else average."),
    ] = 50,
    start_up: Annotated[str, _time("From the placement of a job with traffic to its first step.")] = "0",
    policy: options.PolicyName = DEFAULT_POLICY,
    option: options.PolicyOptions = None,
    mu: Annotated[float, typer.Option(metavar="0..1", help="The share of jobs with an INC alternative.")] = 1,
    services: Annotated[
        str | None, options.flag("A=3,B", "The mix that jobs draw from, if they name no service.")
    ] = None,
    load: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="A factor on the jobs of a model, or of the built-in workload, which by default is fitted"
            " to the cluster.",
        ),
    ] = None,
    precedence: Annotated[
        bool, typer.Option("--precedence", help="A group waits until its parents have finished.")
    ] = False,
    think_time: Annotated[str | None, _time("The length of every round. Default: the policy's own.")] = None,
    switches: options.Switches = "homogeneous",
    seed: options.Seed = 0,
    preset: options.PresetName = None,
    compstore: options.CompStoreFile = None,
    equal_terms: Annotated[
        bool, typer.Option("--equal-terms", help="Charge shared demand once a switch under every policy.")
    ] = False,
    objective: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|0..1", help="What to serve: requests, balanced (the default) or switch-seconds."
        ),
    ] = None,
    fairness: Annotated[
        float | None,
        typer.Option(metavar="0..1", help="How far tenants' shares count. Default: the policy's."),
    ] = None,
    estimates: Annotated[
        str,
        typer.Option(metavar="exact|none|FACTOR", help="How far the durations that a policy sees are wrong."),
    ] = "exact",
    tenants: Annotated[
        int, typer.Option(metavar="N", help="Among how many to deal the jobs, if the trace names no owners.")
    ] = 8,
    slow: Annotated[
        float, typer.Option(metavar="0..0.9", help="The share of its time for which each server is slow.")
    ] = 0,
    slow_by: Annotated[float, typer.Option(metavar="X", help="How many times slower it is then.")] = 4,
    failures: Annotated[float, typer.Option(metavar="N", help="How often each server fails in a day.")] = 0,
    switch_failures: Annotated[float, typer.Option(metavar="N", help="The same for each switch.")] = 0,
    link_failures: Annotated[float, typer.Option(metavar="N", help="The same for each link.")] = 0,
    fault_time: Annotated[str, _time("The mean length of a slow spell, and of a repair.")] = "5m",
    profile: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE",
            help="A program that jobs run, so that neighbours slow them; repeatable. Or built-in.",
        ),
    ] = None,
    critical: Annotated[
        float, typer.Option(metavar="0..1", help="With --profile: the share of jobs made latency-critical.")
    ] = 0.1,
    start: Annotated[
        str | None, _time("A trace time. Default: the first arrival, or hour 24 of the built-in workload.")
    ] = None,
    duration: Annotated[
        str | None, _time("With the warm-up. Default: all of a trace, or an hour of the built-in workload.")
    ] = None,
    warm_up: Annotated[str, _time("Leave this much out of the figures.")] = "0",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the result there, as Parquet.")
    ] = None,
    detail: Annotated[
        bool, typer.Option("--detail", help="With --out: also record where tasks ran, and why they waited.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Play a trace through a policy, with no packets, and report how well it was served."""
    from hire.sim.config import SimConfig
    from hire.sim.run import simulate

    flags = {name: value for name, value in context.params.items() if name in SimConfig.model_fields}
    flags |= {"format": trace_format, "options": options.key_values(option)}
    try:
        config = validate(SimConfig, flags)
    except PlacedError as error:
        raise InputError(f"--{error}") from None
    if config.draws_alibaba and (load is not None or preset):
        _warn_if_too_small(config)
    with options.progress_bar() as bar:
        task = bar.add_task("Simulating", total=1)
        summary = simulate(config, out, lambda share: bar.update(task, completed=share))
    options.show(as_json, summary, result_parts(config, summary, out))


def result_parts(config: "SimConfig", summary: Mapping[str, Any], out: Path | None) -> list[object]:
    """A result as it is printed, whether it was simulated or measured on a testbed."""
    source = "a synthetic workload" if summary["synthetic"] else ", ".join(p.name for p in config.trace)
    source += f" at load {summary['load']:g}" * (summary["load"] != 1)
    settings = f"{config.topology}, {config.switches}, mu {config.mu:g}, seed {config.seed}"
    parts = [f"{config.policy} on {source}: {settings}", tables.facts(_figures(summary))]
    if summary["services"]:
        parts += ["", _services(summary["services"])]
    if summary["network"]:
        parts += _network(summary["network"])
    return parts + [f"\nThe result is in {out}"] * bool(out)


def _warn_if_too_small(config: "SimConfig") -> None:
    """Before the run, which on a swamped cluster is slow and serves almost nothing."""
    from hire.sim.traces.sources import BUILT_IN_CORES, cores_of, fitted_load

    cores, asked = cores_of(config), round(BUILT_IN_CORES * config.load)
    if asked > cores:
        warnings.warn(
            f"the built-in workload asks for about {asked:,} cores, and this cluster has {cores:,.0f};"
            f" --load {fitted_load(cores):g} would fill a third of it",
            HireWarning,
            stacklevel=1,
        )


def _number(value: float | None, unit: str = "", digits: int = 1) -> str:
    return "-" if value is None else f"{value:,.{digits}f}{unit}"


def _each(values: Mapping[str, float | None], unit: str = "", digits: int = 0) -> str:
    return ", ".join(f"{name} {_number(value, unit, digits)}" for name, value in values.items())


def _figures(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Input", "{jobs:,} jobs, {task_groups:,} task groups, {tasks:,} tasks".format_map(summary)
    if summary["skipped"]:
        yield "Skipped rows", _each(summary["skipped"])
    yield "Jobs", _each(summary["job_states"])
    for reason, jobs in summary["rejected"].items():
        yield "Rejected", f"{jobs:,}: {reason}"
    for label, key in (
        ("Satisfied INC jobs", "satisfied_inc_jobs"),
        ("Fully served INC jobs", "fully_served_inc_jobs"),
        ("Served composites", "served_composites"),
        ("Served switch-seconds", "served_switch_seconds"),
        ("INC time share", "inc_time_share"),
        ("Unserved INC groups", "unserved_inc_groups"),
        ("Killed tasks", "killed_tasks"),
    ):
        yield label, _number(summary[key], " %")
    if summary["moves"]:
        yield "Moves", f"{summary['moves']:,}"
    yield "Mean detour", _number(summary["mean_detour"], digits=2)
    yield "Mean hops", _number(summary["mean_hops"], digits=2)
    yield "Placement latency", _each(summary["latency_ms"], " ms")
    yield "Mean flow time", _number(summary["mean_flow_time_s"], " s")
    yield "Job slowdown", _each(summary["job_slowdown"], digits=2)
    yield "Jain's index", _each({of: summary[f"jain_{of}"] for of in ("jobs", "tenants")}, digits=3)
    if summary["performance"]["all"] not in (None, 1):
        yield "Simulated performance", _each(summary["performance"], digits=3)
    if summary["copies"] or summary["lost_tasks"]:
        yield "Tasks", "{lost_tasks:,} lost, {copies:,} copied".format_map(summary)
    yield "Switch utilisation", _each(summary["switch_utilisation"], " %")
    how = "simulated in {rounds:,} rounds and {cpu_s:,.1f} s of CPU"
    if "testbed" in summary:
        how = "measured on the testbed ({testbed[switch]}, {testbed[net]}) in {rounds:,} rounds"
    yield "Run", f"{summary['simulated_s']:,.0f} s {how.format_map(summary)}"


def _services(services: Mapping[str, Mapping[str, float]]) -> Table:
    shares = ("served_composites", "served_switch_seconds")
    rows = [
        (name, f"{of['composites']:,}", *(_number(of[key], " %") for key in shares))
        for name, of in services.items()
    ]
    return tables.numbers(["Service", "Composites", "Served", "Switch-seconds"], rows)


def _network(network: Mapping[str, Any]) -> Iterator[Table | str]:
    times = ("mean_completion_s", "mean_run_s", "mean_compute_s", "mean_communication_s")
    if flavors := [
        (
            f"{row['pattern']}, {row['flavor']}",
            f"{row['finished']:,}",
            *(_number(row[t], " s", 2) for t in times),
        )
        for row in network["flavors"]
    ]:
        yield ""
        yield tables.numbers(["Means", "Finished", "Completion", "Running", "Computing", "Sending"], flavors)
    loads = ("mean_load", "busiest_load")
    if tiers := [
        (tier, format_size(round(row["bytes"])), *(_number(row[load], " %") for load in loads))
        for tier, row in network["tiers"].items()
    ]:
        yield ""
        yield tables.numbers(["Links", "Carried", "Mean load", "Busiest"], tiers)
