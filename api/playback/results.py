"""Writes what was measured as a result of the simulator, with the simulator's own recorder."""

from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from hire.common.types import Ints, Json
from hire.playback.plan import Plan
from hire.playback.player import Playback, Played
from hire.scheduler.model import Group
from hire.sim.engine.history import JobHistory
from hire.sim.engine.loop import SAMPLE_MS
from hire.sim.engine.progress import Batch, Fate
from hire.sim.network.flows import Fabric
from hire.sim.network.loads import LoadLog
from hire.sim.results.metrics import Figures
from hire.sim.results.recorder import Recorder
from hire.sim.results.store import Tables
from hire.sim.run import publish, summarise
from hire.topologies.graph import Topology


def write_result(plan: Plan, playback: Playback, testbed: Json, tables: Tables, out: Path | None) -> Figures:
    """`testbed` describes it, and marks the result as measured. It uses up the plan's jobs and cluster."""
    end = plan.trace.start + round(1000 * playback.carried[-1][0])
    _record_jobs(plan, playback, tables, end)
    _record_links(plan, playback, tables)
    for time, each in sorted(playback.rounds.items()):
        tables.add("rounds", (time, None, each["placed"], round(each["ms"]), None, None))
    summary = summarise(plan.config, plan.trace, tables, end, playback.cpu_s) | {"testbed": testbed}
    if out is not None:
        publish(plan.config, plan.trace, tables, summary, out)
    return summary


def _machines(played: Played, topology: Topology) -> Iterator[tuple[Group, Ints]]:
    """For each group of its flavor. What only the testbed needs, such as a ring's reducer, is left out."""
    row, composites = played.row, played.status["composites"]
    named = [composites[name] for name in dict.fromkeys((row.composite, row.serving)) if name in composites]
    servers, switches = ([m.name for m in kind] for kind in (topology.servers, topology.switches))
    on_servers = (servers.index(name) for composite in named for name in composite["servers"])
    on_switches = (switches.index(name) for composite in named for name in composite["switches"])
    for group in row.flavors[played.flavor]:
        yield (
            group,
            np.fromiter(islice(on_switches if group.on_switches else on_servers, group.count), np.int64),
        )


def _record_jobs(plan: Plan, playback: Playback, tables: Tables, end: int) -> None:
    """Books each start and end in the plan's ledger, in their order, and samples it between them."""
    cluster, recorder = plan.cluster, Recorder(plan.cluster, tables)
    histories = {job: JobHistory(job, number) for number, job in enumerate(plan.jobs)}
    ends = dict.fromkeys(plan.jobs, 0)
    events = [(played.start, True, played) for played in playback.played]
    events += [(played.end, False, played) for played in playback.played]
    samples = iter(range(plan.trace.start, end + 1, SAMPLE_MS))
    sample_at = next(samples)
    for time, starts, played in sorted(events, key=lambda event: event[0]):
        while sample_at < time:
            present = [job for job in plan.jobs if job.arrival <= sample_at]
            recorder.sample(sample_at, present, [job for job in present if job.is_pending(sample_at)], [])
            sample_at = next(samples, end + 1)
        history, start = histories[played.row.original.job], round(played.start)
        for group, machines in _machines(played, cluster.topology):
            if starts:
                if group.flavor:
                    group.flavor.composite.chosen = group.flavor
                cluster.claim(group, machines)
                history.started(group, machines, start)
            else:
                cluster.release(group, machines)
                history.ended(Batch(group, machines, start, 0, start), Fate.FINISHED, round(time))
        if not starts:
            ends[history.job] = round(time)
            _record_traffic(played, tables)
    unplayed = {row.original.job: status for row, status in playback.unplayed.items()}
    for job, history in histories.items():
        if job not in unplayed:
            recorder.job(history, "finished", ends[job])
        elif unplayed[job]["state"] == "rejected":
            recorder.job(history, "rejected", end, unplayed[job]["reason"])
        else:
            recorder.job(history, "waiting", end)
    recorder.close()


def _record_traffic(played: Played, tables: Tables) -> None:
    if traffic := played.row.traffic:
        group = played.row.original
        names = group.job.name, group.name, traffic.pattern, played.flavor
        times = group.job.arrival, played.start, played.end
        tables.add("traffic", (*names, *times, traffic.steps, group.duration, played.communication_ms, False))


def _record_links(plan: Plan, playback: Playback, tables: Tables) -> None:
    """Counters are read once a period, so a link's peak is its mean."""
    topology = plan.cluster.topology
    log = LoadLog(topology, Fabric(topology).capacity, tables, plan.trace.start)
    ways = [way for ends in topology.link_names for way in (ends, ends[::-1])]
    readings = []
    for time_s, links in playback.carried:
        carried = {(sender, receiver): count for sender, receiver, count in links}
        readings.append((time_s, np.array([carried.get(way, 0) for way in ways], float)))
    for (since_s, before), (time_s, after) in pairwise(readings):
        log.write(time_s, after - before, (after - before) / (time_s - since_s))
