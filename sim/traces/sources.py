"""Where a run's trace comes from: files, a workload model, or the built-in one."""

from pathlib import Path

import polars as pl

from hire.common.errors import InputError
from hire.sim.config import SimConfig
from hire.sim.traces.formats import check_format, format_of
from hire.sim.traces.log import read_log
from hire.sim.traces.rows import packed
from hire.sim.traces.trace import GROUPS, Trace


def load_trace(config: SimConfig) -> Trace:
    format = check_format(config.format)
    if not config.trace:
        return _drawn(config, None)
    if len(config.trace) == 1 and (format or format_of(config.trace[0])) == "model":
        return _drawn(config, config.trace[0])
    if config.load != 1:
        raise InputError("--load scales a workload model, not a trace; `hire workload fit` makes one of it")
    log = read_log(config.trace, format, config.start_ms, config.duration_ms, config.preset == "paper")
    return Trace(_for_servers(log.groups, config), log.start, log.skipped, log.skipped_jobs, log.synthetic)


def _drawn(config: SimConfig, path: Path | None) -> Trace:
    from hire.sim.workload.generator import WorkloadGenerator
    from hire.sim.workload.model import load_model

    model = load_model(path)
    workload = WorkloadGenerator(model, config.seed, config.load, paper_links=config.preset == "paper")
    start = model.start if config.start_ms is None else config.start_ms
    periods = workload.window(start, config.duration_ms)
    groups = pl.concat([workload.residents(start), *periods])
    return Trace(_for_servers(groups, config), start, synthetic=True)


def _for_servers(groups: pl.DataFrame, config: SimConfig) -> pl.DataFrame:
    if not groups["parallel"].any():
        return groups.select(GROUPS.names())
    return packed(groups, config.load_topology().server_types)
