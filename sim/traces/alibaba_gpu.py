"""Reads the pod lists of Alibaba's cluster-trace-gpu-v2023. Its node list is a topology."""

from collections.abc import Iterator

import polars as pl

from hire.common.units import CORE, GPU
from hire.sim.traces.base import Log, TraceFormat
from hire.sim.traces.files import Text
from hire.sim.traces.rows import LATEST_S, UNKNOWN_MEMORY, first_fault, milliseconds, shaped
from hire.sim.traces.tables import Columns, find_layout
from hire.sim.traces.totals import without_totals

_DEMAND = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_TIMES = ("creation_time", "deletion_time", "scheduled_time")
PODS = Columns(
    ("name", *_DEMAND, "gpu_spec", "qos", "pod_phase", *_TIMES),
    numbers=(*_DEMAND, *_TIMES),
    optional=("gpu_spec", "qos", "pod_phase"),
)
_HIGH, _LOW = ("ls", "guaranteed"), ("be", "burstable")
_MIB = 2**20


def _read(text: Text, log: Log, paper: bool) -> Iterator[pl.DataFrame]:
    """A pod is a job of one task, which runs for as long as it was scheduled."""
    created, deleted, scheduled = map(pl.col, _TIMES)
    gpus, qos = pl.col("num_gpu") * pl.col("gpu_milli") / 1000, pl.col("qos").str.to_lowercase()
    fault = first_fault(
        {
            "no name": pl.col("name").is_not_null(),
            "no arrival": created.is_between(0, LATEST_S),
            "never started": scheduled.is_between(0, LATEST_S),
            "never ended": deleted.is_between(0, LATEST_S),
            "ends before it starts": deleted >= scheduled,
            "no usable cpu": pl.col("cpu_milli").is_between(0, 10**7),
            "no usable memory": pl.col("memory_mib").is_between(0, 10**8),
            "no usable gpus": gpus.is_between(0, 10**4),
        }
    )
    for table in without_totals(text, PODS.read(text, find_layout(text)), "name", PODS.numbers):
        for line, cell in table.filter(~qos.is_in(_HIGH + _LOW)).select("line", "qos").head(1).rows():
            raise text.error(f"qos should be LS, Guaranteed, Burstable or BE, not {cell[:40]!r}", line)
        yield shaped(
            table,
            job=pl.col("name").fill_null(""),
            group=pl.lit("pod"),
            high_priority=qos.is_in(_HIGH).fill_null(False),
            arrival=milliseconds(created),
            duration=milliseconds((deleted - scheduled).clip(1)),
            tasks=pl.lit(1),
            cpu=(pl.col("cpu_milli") * CORE / 1000).round().clip(1),
            mem=(pl.col("memory_mib") * _MIB).round().clip(UNKNOWN_MEMORY),
            gpu=(gpus * GPU).round(),
            gpu_models="gpu_spec",
            fault=fault,
        )


FORMAT = TraceFormat("gpu-pods", _read, PODS.recognises, row_pattern="tn{4}[t-]ttnnn?", local_job_names=True)
