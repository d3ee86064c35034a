"""Which figures a report has, and what each of them says."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl
from matplotlib.figure import Figure

from hire.sim.report import charts, measures
from hire.sim.report.experiments import Experiment
from hire.sim.report.measures import Measure

SATISFIED = Measure("satisfied_inc_jobs", "Satisfied INC jobs [%]", 100, needs_inc=True)
UNSERVED = Measure("unserved_inc_groups", "Unserved INC groups [%]", 100, needs_inc=True)
DETOUR = Measure("mean_detour", "Switch detours", needs_inc=True)
KILLED = Measure("killed_tasks", "Killed tasks [%]", 100)
FULLY_SERVED = Measure("fully_served_inc_jobs", "Fully served INC jobs [%]", 100, needs_inc=True)
COMPOSITES = Measure("served_composites", "Served composites [%]", 100, needs_inc=True)
SWITCH_SECONDS = Measure("served_switch_seconds", "Served switch-seconds [%]", 100, needs_inc=True)
HOPS = Measure("mean_hops", "Real hops", from_zero=False)
FLOW_TIME = Measure("mean_flow_time_s", "Job flow time [s]", from_zero=False)
LARGEST_SLOWDOWN = Measure("job_slowdown.largest", "Slowdown of the largest jobs")
JAIN_JOBS = Measure("jain_jobs", "Fairness between jobs [Jain]", 1)
JAIN_TENANTS = Measure("jain_tenants", "Fairness between tenants [Jain]", 1)
PERFORMANCE = Measure("performance.all", "Simulated performance", 1, needs_profiles=True)
PROTECTED = Measure("performance.high", "Simulated speed, high priority", 1, needs_profiles=True)
TAIL_LATENCY = Measure("latency_ms.p99", "Latency, p99 [ms]", logarithmic=True)
ROUND_TIME = Measure("round_ms.p99", "Round time, p99 [ms]", logarithmic=True)
HEADLINES = {SATISFIED: 1, COMPOSITES: 1, SWITCH_SECONDS: 1, DETOUR: 2, HOPS: 2, TAIL_LATENCY: 0, KILLED: 1}
"""The columns of the page's table, with their decimals."""


@dataclass(frozen=True)
class FigureSpec:
    """One figure of the report: its words, how its table is computed, and how that is drawn."""

    name: str
    """The name of its files, without the suffix."""
    title: str
    caption: str
    table: Callable[[Experiment], pl.DataFrame]
    draw: Callable[[Experiment, pl.DataFrame], Figure]


def _curves(name: str, measure: Measure, caption: str) -> FigureSpec:
    title = measure.label.partition(" [")[0]
    table = partial(measures.against_mu, measure=measure)
    return FigureSpec(name, title, caption, table, partial(charts.curves, measure=measure))


def _per_service(name: str, measure: Measure) -> FigureSpec:
    title = f"{measure.label.partition(' [')[0]}, by service"
    caption = "Which services a policy turns away, at the highest µ. Darker is better."
    table = partial(measures.by_service, key=measure.key)
    return FigureSpec(name, title, caption, table, partial(charts.services, label=measure.label))


CHAPTERS = {
    "The paper's figures": (
        _curves(
            "satisfied-jobs",
            SATISFIED,
            "Jobs that were fully placed with at least one composite on switches, of those that asked. "
            "As published, it counts from the start of the run. Higher is better.",
        ),
        _curves(
            "unserved-groups",
            UNSERVED,
            "Task groups of server flavors, of all groups in chosen flavors. A served composite has at least "
            "two groups and a refused one has one, so this understates refusals. Lower is better.",
        ),
        _curves(
            "detours",
            DETOUR,
            "Tiers that traffic climbs above a group's switches to reach all its servers. A core switch "
            "always scores 0, so read it beside the hops. Lower is better.",
        ),
        FigureSpec(
            "switch-utilisation",
            "Switch utilisation",
            "The load of the switches that run a service, at the highest µ. The shape is its distribution "
            "over time, the marker its median, and the bar the median's interval.",
            measures.utilisation,
            charts.violins,
        ),
        FigureSpec(
            "placement-latency",
            "Placement latency",
            "From a task group's arrival to the start of its last task, at the highest µ. A group that is "
            "never placed waits until the run ends. Further left is better. A band stops where it would "
            "reach zero.",
            measures.latency_tail,
            charts.latency,
        ),
        FigureSpec(
            "solver-time",
            "Solver time",
            "The wall time of a round's min-cost flow. It depends on the machine and on what else ran there.",
            measures.solver_tail,
            charts.solver,
        ),
    ),
    "What those figures hide": (
        _curves(
            "fully-served-jobs",
            FULLY_SERVED,
            "Jobs that had every one of their composites served, of those that asked. Higher is better.",
        ),
        _curves(
            "served-composites",
            COMPOSITES,
            "Composites whose INC flavor started all its tasks and was never given up. Higher is better.",
        ),
        _curves(
            "served-switch-seconds",
            SWITCH_SECONDS,
            "The same, weighted by switch tasks and duration, so turning large requests away does not pay.",
        ),
        _per_service("composites-by-service", COMPOSITES),
        _per_service("switch-seconds-by-service", SWITCH_SECONDS),
        _curves("hops", HOPS, "The mean length of the real path between linked tasks. Lower is better."),
        _curves(
            "killed-tasks",
            KILLED,
            "Tasks that were started and then killed, as their flavor or job was given up. Lower is better.",
        ),
        _curves(
            "flow-time",
            FLOW_TIME,
            "The mean time from a job's arrival to the end of its last task. Only finished jobs count, so a "
            "policy that leaves long jobs waiting looks better than it is.",
        ),
        FigureSpec(
            "against-testbed",
            "Flow time, simulated and measured",
            "Each job of the runs that were both simulated and played on the testbed. The legend has the "
            "mean over jobs of |simulated - measured| / measured. Nearer the diagonal is better.",
            measures.completion_times,
            charts.against_testbed,
        ),
        _curves(
            "largest-slowdown",
            LARGEST_SLOWDOWN,
            "For the 1 % of finished jobs with the most work: flow time over the least that the job could "
            "take alone on the cluster. Lower is better.",
        ),
        _curves(
            "job-fairness",
            JAIN_JOBS,
            "Jain's index of the finished jobs' slowdowns. It is 1 if all are slowed alike, however much.",
        ),
        _curves(
            "tenant-fairness",
            JAIN_TENANTS,
            "Jain's index of each tenant's share of the servers over its max-min fair share, while tasks "
            "wait. Higher is better.",
        ),
        _curves(
            "performance",
            PERFORMANCE,
            "The mean speed of a job's tasks beside their neighbours, where 1 is their speed alone. The "
            "slowdowns are simulated from the programs' profiles. Higher is better.",
        ),
        _curves("protected-performance", PROTECTED, "The same, for the jobs of high priority."),
        _curves(
            "tail-latency",
            TAIL_LATENCY,
            "The 99th percentile of the placement latency, as a geometric mean over seeds. Lower is better.",
        ),
        _curves(
            "round-time",
            ROUND_TIME,
            "The wall time that a policy takes to decide, as a geometric mean over seeds. It depends on the "
            "machine, and one policy's round may place far more tasks than another's.",
        ),
    ),
}
