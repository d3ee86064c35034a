"""Where a run's trace comes from."""

from hire.sim.alibaba import read_batch_tasks
from hire.sim.config import SimConfig
from hire.sim.trace import Trace
from hire.topologies.errors import InputError, unknown

FORMATS = ("batch-task",)


def load_trace(config: SimConfig) -> Trace:
    if config.format not in (None, *FORMATS):
        raise InputError(unknown("trace format", config.format, FORMATS))
    if not config.trace:
        raise InputError("name a trace with --trace")
    return read_batch_tasks(config.trace, config.start_ms, config.duration_ms, config.preset)
