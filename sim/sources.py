"""Where a run's trace comes from."""

import polars as pl

from hire.sim.alibaba import read_batch_tasks
from hire.sim.config import SimConfig
from hire.sim.trace import GROUPS, Trace
from hire.topologies.errors import InputError, unknown

FORMATS = ("batch-task",)


def load_trace(config: SimConfig) -> Trace:
    if config.format not in (None, *FORMATS):
        raise InputError(unknown("trace format", config.format, FORMATS))
    if not config.trace:
        return _built_in(config)
    return read_batch_tasks(config.trace, config.start_ms, config.duration_ms, config.preset)


def _built_in(config: SimConfig) -> Trace:
    from hire.sim.workload.generator import Workload
    from hire.sim.workload.model import load_model

    model = load_model()
    workload = Workload(model, config.seed, paper_links=config.preset == "paper")
    start = model.start if config.start_ms is None else config.start_ms
    periods = workload.window(start, config.duration_ms or model.arrivals.period)
    return Trace(
        pl.concat([workload.residents(start), *periods]).select(GROUPS.names()), start, synthetic=True
    )
