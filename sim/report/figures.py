"""Which figures a report has, and what each of them says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import polars as pl
from matplotlib.figure import Figure

from hire.sim.report import charts, curves, measures, timeline
from hire.sim.report.experiments import Experiment
from hire.sim.report.measures import Measure

_served = partial(Measure, unit="%", better="higher", most=100, needs_inc=True)
SATISFIED = _served("satisfied_inc_jobs", "Satisfied INC jobs")
UNSERVED = _served("unserved_inc_groups", "Unserved INC groups", better="lower")
FULLY_SERVED = _served("fully_served_inc_jobs", "Fully served INC jobs")
COMPOSITES = _served("served_composites", "Served composites")
SWITCH_SECONDS = _served("served_switch_seconds", "Served switch-seconds")
INC_TIME = _served("inc_time_share", "Time on switches")
MOVES = Measure("moves", "Moves", digits=0, rare=True)
DETOUR = Measure("mean_detour", "Switch detours", "", "lower", digits=2, needs_inc=True)
KILLED = Measure("killed_tasks", "Killed tasks", "%", "lower", 100)
HOPS = Measure("mean_hops", "Real hops", "", "lower", digits=2)
FLOW_TIME = Measure("mean_flow_time_s", "Job flow time", "s", "lower")
FINISHED = Measure("job_states.finished", "Finished jobs", "", "higher", digits=0)
LARGEST_SLOWDOWN = Measure("job_slowdown.largest", "Slowdown of the largest jobs", "", "lower", digits=2)
JAIN_JOBS = Measure("jain_jobs", "Fairness between jobs", "", "higher", 1, 3)
JAIN_TENANTS = Measure("jain_tenants", "Fairness between tenants", "", "higher", 1, 3)
PERFORMANCE = Measure("performance.all", "Simulated performance", "", "higher", 1, 3, needs_profiles=True)
PROTECTED = replace(PERFORMANCE, key="performance.high", name="Simulated speed, high priority")
TAIL_LATENCY = Measure("latency_ms.p99", "Placement latency, p99", "ms", "lower", digits=0, logarithmic=True)
ROUND_TIME = Measure("round_ms.p99", "Round time, p99", "ms", "lower", digits=2, logarithmic=True)
COMPLETION = Measure("network.mean_completion_s", "Completion time", "s", "lower")
COMMUNICATION = Measure("network.mean_communication_s", "Communication time", "s", "lower")


@dataclass(frozen=True)
class FigureSpec:
    """One figure of the report: its words, how its table is computed, and how that is drawn."""

    name: str
    """The name of its files, without the suffix."""
    title: str
    caption: str
    table: Callable[[Experiment], pl.DataFrame]
    draw: Callable[[Experiment, pl.DataFrame], Figure]
    measure: Measure | None = None
    """If it draws one along the axis. That one also has a verdict."""
    omits: str = "nothing to measure"
    """Why a policy may be missing from it."""

    @property
    def paired(self) -> "FigureSpec | None":
        """The figure that stands beside it: each policy against the baseline."""
        if self.measure is None:
            return None
        table = partial(measures.against_baseline, measure=self.measure)
        draw = partial(curves.differences, measure=self.measure)
        return FigureSpec(f"{self.name}-paired", f"{self.title}, against the baseline", "", table, draw)


def _curves(name: str, measure: Measure, caption: str) -> FigureSpec:
    caption += f" {measure.better.capitalize()} is better." if measure.better else ""
    table = partial(measures.along_axis, measure=measure)
    return FigureSpec(name, measure.name, caption, table, partial(curves.means, measure=measure), measure)


def _per_service(name: str, measure: Measure) -> FigureSpec:
    caption = "Which services a policy turns away. Darker is better."
    table = partial(measures.by_service, key=measure.key)
    draw = partial(charts.shaded_table, column="service", label=measure.label)
    return FigureSpec(name, f"{measure.name}, by service", caption, table, draw)


def _per_tier(name: str, key: str, title: str, caption: str) -> FigureSpec:
    draw = partial(charts.shaded_table, column="tier", label=f"{title} [%]", digits=1)
    return FigureSpec(name, f"{title}, by tier", caption, partial(measures.by_tier, key=key), draw)


CHAPTERS = {
    "The paper's figures": (
        _curves(
            "satisfied-jobs",
            SATISFIED,
            "Jobs that were fully placed with at least one composite on switches, over 1 + the jobs that "
            "asked. The 1 is the paper's, so four served jobs of four give 80 %. As published, it counts "
            "from the start of the run.",
        ),
        _curves(
            "unserved-groups",
            UNSERVED,
            "Task groups of server flavors, of all groups in chosen flavors. A served composite has at least "
            "two groups and a refused one has one, so this understates refusals.",
        ),
        _curves(
            "detours",
            DETOUR,
            "Tiers that traffic climbs above a group's switches to reach all its servers. A core switch "
            "always scores 0, so read it beside the hops.",
        ),
        FigureSpec(
            "switch-utilisation",
            "Switch utilisation",
            "The load of the switches that run a service. The shape is its distribution "
            "over time, the marker its median, and the bar the median's interval.",
            measures.utilisation,
            charts.violins,
        ),
        FigureSpec(
            "placement-latency",
            "Placement latency",
            "From a task group's arrival to the start of its last task. A group that is "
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
            omits="it is of the first policy with a solver",
        ),
    ),
    "What those figures hide": (
        _curves(
            "fully-served-jobs",
            FULLY_SERVED,
            "Jobs that had every one of their composites served, of those that asked.",
        ),
        _curves(
            "served-composites",
            COMPOSITES,
            "Composites whose INC flavor started all its tasks and was never given up.",
        ),
        _curves(
            "served-switch-seconds",
            SWITCH_SECONDS,
            "The same, weighted by switch tasks and duration, so turning large requests away does not pay.",
        ),
        _curves(
            "inc-time",
            INC_TIME,
            "Of the time for which composites ran, the share that they ran on switches. Unlike the counts "
            "above, it credits a composite that was moved for each part of its run.",
        ),
        _curves("moves", MOVES, "How often a running composite went to other switches or another flavor."),
        _per_service("composites-by-service", COMPOSITES),
        _per_service("switch-seconds-by-service", SWITCH_SECONDS),
        _curves("hops", HOPS, "The mean length of the real path between linked tasks. Lower is better."),
        _curves(
            "killed-tasks",
            KILLED,
            "Tasks that were started and then killed, as their flavor or job was given up.",
        ),
        _curves(
            "flow-time",
            FLOW_TIME,
            "The mean time from a job's arrival to the end of its last task. Only finished jobs count, so a "
            "policy that leaves long jobs waiting looks better than it is.",
        ),
        _curves("finished-jobs", FINISHED, "The jobs that had ended when the run did, warm-up included."),
        FigureSpec(
            "against-testbed",
            "Flow time, simulated and measured",
            "Each job of the runs that were both simulated and played on the testbed. The legend has the "
            "mean over jobs of |simulated - measured| / measured. Nearer the diagonal is better.",
            measures.completion_times,
            charts.against_testbed,
            omits="not run both ways, or the testbed's half of a pair",
        ),
        _curves(
            "largest-slowdown",
            LARGEST_SLOWDOWN,
            "For the 1 % of finished jobs with the most work: flow time over the least that the job could "
            "take alone on the cluster.",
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
            "wait.",
        ),
        _curves(
            "performance",
            PERFORMANCE,
            "The mean speed of a job's tasks beside their neighbours, where 1 is their speed alone. The "
            "slowdowns are simulated from the programs' profiles.",
        ),
        _curves("protected-performance", PROTECTED, "The same, for the jobs of high priority."),
        _curves(
            "tail-latency",
            TAIL_LATENCY,
            "The 99th percentile of the placement latency, as a geometric mean over seeds.",
        ),
        _curves(
            "round-time",
            ROUND_TIME,
            "The wall time that a policy takes to decide, as a geometric mean over seeds. It depends on the "
            "machine, and one policy's round may place far more tasks than another's.",
        ),
    ),
    "The network": (
        _curves(
            "completion-time",
            COMPLETION,
            "The mean time from the arrival of a job with traffic to the end of its last step, waiting "
            "included. Only those that finished count.",
        ),
        _curves("communication-time", COMMUNICATION, "The part of that time which the job spent sending."),
        _per_tier(
            "link-load", "mean_load", "Mean link load", "The share of the tier's bandwidth that was in use."
        ),
        _per_tier(
            "busiest-link",
            "busiest_load",
            "Busiest link",
            "The highest load that any one link of the tier had over a period of the run.",
        ),
    ),
    "Job by job": (
        FigureSpec(
            "timeline",
            "Timeline",
            f"The {timeline.MOST_JOBS} jobs that waited longest under any of the policies, in one seed. "
            "Those that never end are taken last. To learn why one waited: hire explain JOB --result DIR, "
            "with DIR as in runs.csv.",
            timeline.spans,
            timeline.draw,
            omits="not run with --detail",
        ),
    ),
}
SPECS = [spec for specs in CHAPTERS.values() for spec in specs]
MEASURES = {spec.measure: spec.name for spec in SPECS if spec.measure}
"""Each with the name of its figure."""
