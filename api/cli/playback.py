"""`hire run --trace`: a trace of the simulator, played on a testbed."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hire.cli import options
from hire.cli.sim import result_parts
from hire.common.documents import PlacedError, validate
from hire.common.errors import InputError

if TYPE_CHECKING:
    from hire.p4src.program import Program
    from hire.playback.player import Attempt
    from hire.playback.run import StartCluster
    from hire.sim.config import SimConfig
    from hire.topologies.graph import Topology


def sim_config(flags: Mapping[str, object], topology: "Topology") -> "SimConfig":
    """That of `hire sim` with the same flags, and with `--network fluid` if the links have a speed."""
    from hire.sim.config import SimConfig

    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return validate(
            SimConfig, given | {"network": "fluid" if min(topology.bandwidths) < math.inf else "none"}
        )
    except PlacedError as error:
        raise InputError(f"--{error}") from None


def play(
    config: "SimConfig", start_cluster: "StartCluster", program: "Program", out: Path | None, as_json: bool
) -> bool:
    """Returns whether all jobs finished."""
    from hire.playback.run import play_on_testbed

    def report(attempt: "Attempt") -> None:
        job, end = attempt.row.original.job, attempt.end or 0
        line = f"{job.name} ended {(end - job.arrival) / 1000:.1f} s after it arrived, as {attempt.flavor}"
        options.progress.print(line, soft_wrap=True)

    summary = play_on_testbed(config, start_cluster, program, out, report)
    options.show(as_json, summary, result_parts(config, summary, out))
    return bool(summary["job_states"]["finished"] == summary["jobs"])
