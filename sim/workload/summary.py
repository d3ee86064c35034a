"""An analysis in words and small tables, the same for the terminal and for the page."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hire.common.units import counted
from hire.sim.workload.analysis import CATEGORIES, QUANTITIES, WEEKDAYS
from hire.sim.workload.model import DAY, HOUR

Report = Mapping[str, Any]
_BARS = "·▁▂▃▄▅▆▇█"
"""The dot stands for no job."""
_MOST_ROWS = 5


class TextTable(NamedTuple):
    """A small table whose cells are already text."""

    headings: list[str]
    rows: list[list[str]]


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def time_span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", DAY), ("h", HOUR), ("min", 60)):
        if seconds >= length:
            return f"{number(seconds / length)} {unit}"
    return f"{number(seconds)} s"


def day_names(report: Report) -> list[str]:
    return list(WEEKDAYS) if report["arrivals"]["calendar"] else [f"day {day}" for day in range(7)]


def _bars(counts: list[int]) -> str:
    return "".join(_BARS[-(-8 * count // max(counts))] for count in counts)


def facts(report: Report) -> Iterator[tuple[str, str]]:
    yield "Format", report["format"] + ", synthetic" * report["synthetic"]
    jobs = f"{counted(report['jobs'], 'usable job')} over {time_span(report['span_s'])}"
    if (start := report["window_from_s"]) is None:
        yield "Input", f"{counted(report['rows'], 'row')}; {jobs}"
    else:
        yield "Input", f"{counted(report['rows'], 'row')} in all"
        yield "Window", f"{jobs}, from trace time {start:,.0f} s"
    if report["skipped"]:
        yield "Skipped rows", ", ".join(f"{why} {rows:,}" for why, rows in report["skipped"].items())
    if report["endless_jobs"]:
        yield "Never end", f"{counted(report['endless_jobs'], 'job')}, left out of the run times and the load"
    if report["mean_busy_cores"]:
        share = f", {report['load']:.0%} of {report['cluster_cores']:,.0f}" if report["load"] else ""
        busy, offered = (number(report[key]) for key in ("mean_busy_cores", "offered_cores"))
        yield "Load", f"{busy} cores busy on average until the last arrival{share}"
        if report["offered_cores"] > 1.01 * report["mean_busy_cores"]:
            yield "Offered", f"work for {offered} cores, counting what runs on after that"
    if outliers := report["outliers"]:
        text = (
            "removed by DBSCAN (eps {eps:g}, min-points {min_points}): "
            "{percent_of_jobs:.2f} % of the jobs, {percent_of_work:.1f} % of the work"
        )
        text += ". All below leaves them out, unless it says otherwise" * bool(outliers["removed"])
        yield "Outliers", f"{counted(outliers['removed'], 'job')} {text.format_map(outliers)}"
    arrivals, days = report["arrivals"], day_names(report)
    clock = "local time" if arrivals["calendar"] else "counted from time 0"
    yield "By hour", f"0 {_bars(arrivals['by_hour'])} 23, {clock}"
    yield "By weekday", f"{days[0]} {_bars(arrivals['by_weekday'])} {days[-1]}"
    if (bursts := report["bursts"])["count"]:
        sizes = f"{number(bursts['jobs']['mean'])} jobs on average and {bursts['jobs']['max']:,} at most"
        yield (
            "Bursts",
            f"{bursts['count']:,}, of {sizes}, each under {bursts['gap_under_s']} s after the last",
        )
    common = (
        f"{number(row['cores'])} ({row['percent']:.0f} %)" for row in report["common_cores"][:_MOST_ROWS]
    )
    yield "Common cores", ", ".join(common)
    if not report["applications"]:
        yield "Applications", "the trace names none"


def tables(report: Report) -> Iterator[TextTable]:
    removed = report["outliers"] and report["outliers"]["removed"]
    rows = []
    for name, label in QUANTITIES.items():
        text = number if name == "cores" else time_span
        rows.append([label, *map(text, report[name].values())])
        if removed and name in report["with_outliers"]:
            rows.append(["\N{EN DASH} with outliers", *map(text, report["with_outliers"][name].values())])
    yield TextTable(["Without outliers" if removed else "Distribution", *report["cores"]], rows)
    yield TextTable(
        ["Correlation", *QUANTITIES.values()],
        [
            [label, *(_coefficient(report["correlations"][quantity].get(name)) for quantity in QUANTITIES)]
            for name, label in (QUANTITIES | CATEGORIES).items()
        ],
    )
    if applications := report["applications"][:_MOST_ROWS]:
        yield TextTable(
            ["Application", "Jobs", "Median cores", "Median run time"],
            [
                [
                    str(row["application"]),
                    f"{row['percent']:.1f} %",
                    number(row["median_cores"]),
                    time_span(row["median_run_time_s"]),
                ]
                for row in applications
            ],
        )
    if report["outliers"] and (largest := report["outliers"]["largest"][:_MOST_ROWS]):
        yield TextTable(
            ["Largest outliers", "Arrival [s]", "Cores", "Run time"],
            [
                [row["job"], number(row["arrival_s"]), number(row["cores"]), time_span(row["run_time_s"])]
                for row in largest
            ],
        )


def _coefficient(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
