"""Measures the workload generator against real traces, and fits the built-in model.

    python benchmarks/workload.py fidelity LOG.swf...
    python benchmarks/workload.py built-in DIR
    python benchmarks/workload.py refit DIR MODEL.yaml

`fidelity` fits on a random half of each log's weeks and compares a drawn trace with the other half.
docs/workload.md says what DIR holds.
"""

import sys
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from hire.common.documents import validate
from hire.common.units import CORE, significant
from hire.sim.traces.alibaba import MACHINE
from hire.sim.traces.log import read_log
from hire.sim.traces.rows import cores
from hire.sim.workload.distributions import choose, fit_percentiles, ks_distance, mean_of
from hire.sim.workload.fit import fit_model, fit_residents
from hire.sim.workload.generator import WorkloadGenerator
from hire.sim.workload.model import HOUR, WEEK, Model, load_model, save_model
from hire.topologies.machines import PAPER_SERVER

SPLITS = range(10)
QUANTITIES = ("run time", "cores", "inter-arrival")
PAPER_HOURS, PAPER_SERVERS, TRACE_HOURS = 36, 4394, 192
HOUR_MS, WEEK_MS = 1000 * HOUR, 1000 * WEEK


def samples(groups):
    """In the order of `QUANTITIES`. A gap across the end of a week is none of the half's."""
    gaps = groups.select(pl.col("arrival").sort().diff().over(pl.col("arrival") // WEEK_MS)).drop_nulls()
    return groups["duration"].to_numpy(), groups["tasks"].to_numpy(), gaps.to_series().to_numpy()


def correlation(sample):
    return np.corrcoef([pl.Series(values).rank() for values in sample[:2]])[0, 1]


def compare(log, split):
    """[halves, model, uniform][the three distances, and the error in the rank correlation]."""
    random = np.random.default_rng(split)
    week = log.groups["arrival"] // WEEK_MS
    weeks = random.permutation(week.unique().sort())
    chosen = week.is_in(weeks[: len(weeks) // 2].tolist())
    known, unseen = log.groups.filter(chosen), samples(log.groups.filter(~chosen))
    model = fit_model(replace(log, groups=known), "")
    drawn = pl.concat(WorkloadGenerator(model, split).first_jobs(0, len(unseen[0])))
    uniform = [random.integers(values.min(), values.max() + 1, len(values)) for values in samples(known)]
    return [
        [*map(ks_distance, sample, unseen), abs(correlation(sample) - correlation(unseen))]
        for sample in (samples(known), samples(drawn), uniform)
    ]


def fidelity(*paths):
    print(f"Means over {len(SPLITS)} random splits")
    print(f"{'':24}{'':15}{'halves':>8}{'model':>8}{'uniform':>8}{'worst':>8}")
    for path in map(Path, paths):
        log = read_log([path])
        halves, model, uniform = np.array([compare(log, split) for split in SPLITS]).transpose(1, 2, 0)
        for row, name in enumerate((*QUANTITIES, "correlation")):
            # Worst, over the splits: a distance beyond the halves', and the correlation's own error.
            excess = model[row] - halves[row] * (name in QUANTITIES)
            means = "".join(f"{values[row].mean():8.3f}" for values in (halves, model, uniform))
            print(f"{path.name[:22]:24}{name:15}{means}{excess.max():8.3f}")


def unfolded(path):
    """A histogram, whose last column counts, as the sample that it stands for."""
    histogram = pl.read_csv(path)
    return histogram[np.repeat(np.arange(len(histogram)), histogram[:, -1])]


def tasks_of_jobs(groups):
    return groups.group_by("job").agg(pl.sum("tasks"))["tasks"].to_numpy()


def tilted(tasks, above, mean):
    """The sample with more weight on the groups of more than `above` tasks, so much that it has this mean."""
    powers = np.linspace(0, 2, 401)
    size = np.maximum(1, tasks / above)
    power = np.interp(mean, [np.average(tasks, weights=size**power) for power in powers], powers)
    return tasks[choose(size**power, (np.arange(10**6) + 0.5) / 10**6)]


def with_jobs(model, **changes):
    return model.model_copy(update={"jobs": model.jobs.model_copy(update=changes)})


def with_real_job_sizes(model, tasks, mean_tasks, real):
    """Tilts the hour's group sizes to the trace's mean, in the way that best gives its `real` job sizes."""

    def variant(above, same, mean=mean_tasks):
        return with_jobs(model, tasks=fit_percentiles(tilted(tasks, above, mean)), same_tasks=same)

    def drawn(choice, jobs):
        return pl.concat(
            part.select("job", "tasks") for part in WorkloadGenerator(variant(*choice)).first_jobs(0, jobs)
        )

    def misfit(choice):
        sizes = tasks_of_jobs(drawn(choice, 200_000))
        return np.square(
            np.log(np.divide(*(np.percentile(s, range(5, 100, 5)) for s in (sizes, real))))
        ).sum()

    best = min(product((1, 16, 64, 256), (0.5, 0.6, 0.7, 0.8, 0.9)), key=misfit)
    # The limit on a whole job takes some tasks away again.
    return variant(*best, mean_tasks**2 / drawn(best, 3_000_000)["tasks"].mean())


def refit(directory, out):
    """The real hour is a sample that lacks many large jobs. The whole trace's counts make up for that."""
    data = Path(directory)
    hour = read_log([data / "hour.csv.gz"])
    hour.groups = hour.groups.with_columns(application=-1)  # its task types are not the trace's
    model = fit_model(hour, "Fitted to one hour and to whole-trace counts of Alibaba's cluster-trace-v2018")
    # Hour 0 of the counts holds the tasks that never started, and so have time 0.
    counts = pl.read_csv(data / "hourly-arrivals.csv").head(TRACE_HOURS) * (
        pl.int_range(TRACE_HOURS, eager=True) > 0
    ).cast(int)
    groups = fit_percentiles(unfolded(data / "tasks-per-job.csv")["tasks"].to_numpy())
    mean_tasks = counts["instances"][:PAPER_HOURS].sum() / counts["tasks"][:PAPER_HOURS].sum()
    real = unfolded(data / "instances-per-job.csv")["instances"].to_numpy()
    model = with_jobs(model, groups=groups, most_tasks=int(real.max()))
    model = with_real_job_sizes(model, hour.groups["tasks"].sort().to_numpy(), mean_tasks, real)
    rates = [significant(hourly / mean_of(groups)) for hourly in counts["tasks"]]
    applications = unfolded(data / "containers-per-app.csv")["containers"]
    containers = unfolded(data / "container-sizes.csv").select(
        job=np.repeat(np.arange(len(applications)), applications),
        tasks=1,
        cpu=pl.col("cpu_request") * MACHINE.cpu // 9600,
        mem=(pl.col("mem_size") * MACHINE.mem / 100).round().cast(int),
    )
    fitted = model.model_dump(by_alias=True)
    fitted["arrivals"]["jobs-per-hour"] = [rates[day : day + 24] for day in range(0, TRACE_HOURS, 24)]
    fitted |= {"start": "24h", "residents": fit_residents(containers)}
    save_model(validate(Model, fitted), Path(out))


def hourly_figures(groups, hours):
    work = pl.col("duration") / HOUR_MS / hours
    figures = groups.select(
        groups=pl.len() / hours,
        tasks=pl.sum("tasks") / hours,
        cores=(cores() * work).sum(),
        memory=(pl.col("tasks") * work * pl.col("mem")).sum(),
    ).row(0, named=True)
    return (
        f"{figures['groups']:,.0f} groups and {figures['tasks']:,.0f} tasks an hour; "
        f"{figures['cores'] * HOUR / figures['tasks']:.0f} core-seconds a task; "
        f"{shares(figures['cores'], figures['memory'])}"
    )


def shares(busy_cores, memory):
    cpu, mem = busy_cores * CORE / PAPER_SERVER.cpu / PAPER_SERVERS, memory / PAPER_SERVER.mem / PAPER_SERVERS
    return f"{busy_cores:,.0f} cores, {cpu:.1%} of the CPU and {mem:.1%} of the memory"


def built_in(directory):
    data = Path(directory)
    counts = pl.read_csv(data / "hourly-arrivals.csv").head(PAPER_HOURS).sum()
    print(
        f"real, {PAPER_HOURS} hours: {counts['tasks'].item():,} groups, {counts['instances'].item():,} tasks"
    )
    for seed in range(5):
        began = time.process_time()
        workload = WorkloadGenerator(load_model(), seed)
        batch, residents = pl.concat(workload.window(0, PAPER_HOURS * HOUR_MS)), workload.residents(0)
        groups = pl.concat([residents, batch])
        print(
            f"seed {seed}: {len(groups):,} groups, {groups['tasks'].sum():,} tasks; "
            f"{time.process_time() - began:.1f} s of CPU, {groups.estimated_size('mb'):.0f} MB"
        )
    print("On the paper's cluster")
    print("real hour:", hourly_figures(read_log([data / "hour.csv.gz"]).groups, 1))
    print("hours 24 to 36:", hourly_figures(batch.filter(pl.col("arrival") >= 24 * HOUR_MS), 12))
    print("residents:", shares(*residents.select(cores().sum(), memory=pl.col("tasks").dot("mem")).row(0)))
    real = unfolded(data / "instances-per-job.csv")["instances"].to_numpy()
    print(f"tasks of a job, distance from the whole trace: {ks_distance(tasks_of_jobs(batch), real):.3f}")


if __name__ == "__main__":
    commands = {"fidelity": fidelity, "built-in": built_in, "refit": refit}
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
