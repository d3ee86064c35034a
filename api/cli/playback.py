"""`hire run --trace`: a trace of the simulator, played on a testbed."""

import math
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from hire.cli import options
from hire.cli.sim import result_parts
from hire.common.documents import PlacedError, validate
from hire.common.errors import HireWarning, InputError
from hire.testbed.setups import Setup

if TYPE_CHECKING:
    from hire.cluster import LiveCluster
    from hire.playback.player import Played
    from hire.sim.config import SimConfig
    from hire.topologies.graph import Topology

BUSY_SHARE = 0.5
"""Of one core. All workers share that, so beyond this they keep one another waiting."""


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
    config: "SimConfig",
    setup: Setup,
    running: AbstractContextManager["LiveCluster"],
    out: Path | None,
    as_json: bool,
) -> bool:
    """Returns whether all jobs finished. What it can refuse, it refuses before it enters `running`."""
    from hire.playback.plan import plan
    from hire.playback.player import Player
    from hire.playback.results import write_result
    from hire.sim.results.store import scratch_tables

    planned = plan(config)

    def report(played: "Played") -> None:
        job, ran_s = played.row.original.job, (played.end - played.start) / 1000
        at_s = (played.end - planned.trace.start) / 1000
        line = f"{at_s:6.1f} s  {job.name} ran for {ran_s:.1f} s as {played.flavor}"
        options.progress.print(line, soft_wrap=True)

    with scratch_tables(out) as tables:
        with running as cluster:
            playback = Player(planned, cluster, report).play()
            dropped = sum(cluster.testbed.drops().values())
        testbed = {"switch": setup.switch, "net": setup.net, "dropped_frames": dropped}
        summary = write_result(planned, playback, testbed, tables, out)
    if summary["cpu_s"] > BUSY_SHARE * max(summary["simulated_s"], 1):
        message = "this machine, and not the links, may have limited the workers; try a lower --bandwidth"
        warnings.warn(message, HireWarning, stacklevel=1)
    options.show(as_json, summary, result_parts(config, summary, out))
    return bool(summary["job_states"]["finished"] == summary["jobs"])
