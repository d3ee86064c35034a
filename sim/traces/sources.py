"""Where a run's trace comes from: files, a workload model, or the built-in one."""

import math
from dataclasses import replace
from pathlib import Path

import polars as pl

from hire.common.errors import InputError
from hire.common.units import CORE
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.config import SimConfig
from hire.sim.models.requests import is_request, read_requests, request_rows
from hire.sim.traces.formats import check_format, format_of
from hire.sim.traces.log import read_log
from hire.sim.traces.rows import packed
from hire.sim.traces.trace import GROUPS, Trace
from hire.sim.workload.training import training_jobs

BUILT_IN_CORES = 600_000
"""What the built-in workload asks for at a load of 1."""
FITTED_SHARE = 1 / 3
"""Of a cluster's cores. It is the share that the workload takes of the published cluster."""


def fitted_load(cores: float) -> float:
    """The load, to two digits and at most 1, at which the built-in workload suits so many cores."""
    return min(1, float(f"{FITTED_SHARE * cores / BUILT_IN_CORES:.2g}"))


def cores_of(config: SimConfig) -> float:
    return sum(server.type.cpu for server in config.load_topology().servers) / CORE


def load_of(config: SimConfig) -> float:
    """The factor on the workload's jobs that the run uses."""
    fits = config.fit_load and config.load == 1 and config.draws_alibaba and not config.preset
    return fitted_load(cores_of(config)) if fits else config.load


def load_trace(config: SimConfig) -> Trace:
    format = check_format(config.format)
    if config.workload == "training":
        start = config.start_ms or 0
        jobs = training_jobs(config.load_topology(), config.seed, config.load, start, config.duration_ms)
        return Trace(jobs, start, synthetic=True)
    if not config.trace:
        return _drawn(config, None)
    if len(config.trace) == 1 and (format or format_of(config.trace[0])) == "model":
        return _drawn(config, config.trace[0])
    if config.load != 1:
        raise InputError("--load scales a workload model, not a trace; `hire workload fit` makes one of it")
    requests = [path for path in config.trace if is_request(path)]
    trace = None
    if files := [path for path in config.trace if path not in requests]:
        log = read_log(files, format, config.start_ms, config.duration_ms, config.preset == "paper")
        trace = Trace(
            _for_servers(log.groups, config), log.start, log.skipped, log.skipped_jobs, log.synthetic
        )
    return trace if trace and not requests else _with_requests(trace, requests, config)


def _with_requests(trace: Trace | None, paths: list[Path], config: SimConfig) -> Trace:
    requests = read_requests(paths, load_compstore(config.compstore), config.empty_cluster())
    rows = request_rows(requests)
    first = min(timed.arrival for timed in requests.values())
    trace = trace or Trace(GROUPS.to_frame(), first)
    for name in trace.groups.filter(pl.col("job").is_in(list(requests)))["job"].head(1):
        raise InputError(f"a request and a job of the trace are both named {name!r}")
    start = min(first, trace.start) if config.start_ms is None else config.start_ms
    end = math.inf if config.duration_ms is None else start + config.duration_ms
    groups = pl.concat([trace.groups, rows]).filter(
        pl.col("arrival").min().over("job").is_between(start, end)
    )
    if groups.is_empty():
        raise InputError(f"no request arrives in that window: the first arrives at {first / 1000:,.0f} s")
    return replace(trace, groups=groups, start=start, requests=requests)


def _drawn(config: SimConfig, path: Path | None) -> Trace:
    from hire.sim.workload.generator import WorkloadGenerator
    from hire.sim.workload.model import load_model

    model = load_model(path)
    workload = WorkloadGenerator(model, config.seed, load_of(config), paper_links=config.preset == "paper")
    start = model.start if config.start_ms is None else config.start_ms
    periods = workload.window(start, config.duration_ms)
    groups = pl.concat([workload.residents(start), *periods])
    return Trace(_for_servers(groups, config), start, synthetic=True)


def _for_servers(groups: pl.DataFrame, config: SimConfig) -> pl.DataFrame:
    if not groups["parallel"].any():
        return groups.select(GROUPS.names())
    return packed(groups, config.load_topology().server_types, gangs=config.preset != "paper")
