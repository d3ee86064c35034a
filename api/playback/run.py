"""One run of a trace on a testbed, from its configuration to its figures."""

import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

from hire.cluster import LiveCluster
from hire.common.errors import HireWarning, InputError
from hire.controlplane.lifecycle.catalogue import Catalogue
from hire.p4src.program import Program
from hire.playback.limits import check_row, check_trace, warn_if_long
from hire.playback.network import LinkMeter, PacketNetwork
from hire.playback.pinned import Pinned
from hire.playback.player import Attempt, Clock, Player
from hire.playback.requests import RequestWriter, rows_of
from hire.scheduler.framework.loading import PolicyChoice, is_policy, policy_class, policy_options
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.config import SimConfig
from hire.sim.results.metrics import Figures
from hire.sim.results.store import scratch_tables
from hire.sim.run import Run

BUSY_SHARE = 0.5
"""Of one core. All workers share that, so beyond this they keep one another waiting."""

StartCluster = Callable[[PolicyChoice], AbstractContextManager[LiveCluster]]
"""With this policy, on the configuration's topology."""


def as_played(config: SimConfig) -> SimConfig:
    """With the policy's moves and chosen paths off, since a trace on packets follows neither."""
    taken = () if is_policy(config.policy) else policy_options(policy_class(config.policy))
    off = {name: False for name in ("elastic", "paths") if name in taken}
    if any(str(config.options.get(name, False)).lower() != "false" for name in off):
        raise InputError("a trace on packets has neither moves nor chosen paths, so leave those options out")
    return config.model_copy(update={"options": {**config.options, **off}})


def play_on_testbed(
    config: SimConfig,
    start_cluster: StartCluster,
    program: Program,
    out: Path | None,
    on_end: Callable[[Attempt], None],
) -> Figures:
    """As `simulate`, with the further key `testbed`. What it refuses, it refuses before a testbed starts."""
    config = as_played(config)
    run, compstore = Run(config, check_trace), load_compstore(config.compstore)
    writer, catalogue = RequestWriter(compstore, run.cluster), Catalogue(compstore, program)
    jobs, start = list(run.jobs), run.trace.start
    run.jobs = iter(jobs)
    for composite in (composite for job in jobs for composite in job.composites):
        composite.movable = False
    rows = [row for job in jobs for row in rows_of(job)]
    for row in rows:
        check_row(row, writer, catalogue, start)
    warn_if_long(rows, writer, start)
    with (
        scratch_tables(out) as tables,
        TemporaryDirectory(prefix="hire-pins-") as pins,
        start_cluster(PolicyChoice(Pinned, {"folder": pins})) as cluster,
    ):
        testbed, began = cluster.testbed, time.process_time()
        meter, clock = LinkMeter(testbed, run.cluster, tables, start), Clock(start)
        network = PacketNetwork(
            rows, Player(cluster, Path(pins), writer, clock), meter, clock, tables, on_end
        )
        end = run.play(tables, network, wait=network.wait)
        summary = run.summary(tables, end, time.process_time() - began)
        about, dropped = testbed.ask("about"), sum(testbed.drops().values())
        summary["testbed"] = {"switch": about["switch"], "net": about["net"], "dropped_frames": dropped}
        if out is not None:
            run.publish(tables, summary, out)
    if summary["cpu_s"] > BUSY_SHARE * max(summary["simulated_s"], 2):
        message = "this machine, and not the links, may have limited the workers; try a lower --bandwidth"
        warnings.warn(message, HireWarning, stacklevel=2)
    return summary
