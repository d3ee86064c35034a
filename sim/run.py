"""One run of the simulator, from its configuration to its figures."""

import time
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import polars as pl

from hire.common.errors import HireWarning, InputError
from hire.scheduler.framework.loading import is_policy, load_policy, policy_class, policy_name, policy_options
from hire.scheduler.framework.policy import Policy
from hire.scheduler.model import CPU, Cluster, Job
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.config import POLICY_FLAGS, SimConfig
from hire.sim.engine.loop import Engine, Rules
from hire.sim.models.colocation import TrueSlowdowns, load_profiles, with_profiles
from hire.sim.models.estimates import Tenants
from hire.sim.models.faults import draw_faults
from hire.sim.models.inc import trace_jobs
from hire.sim.network.carrier import Carrier
from hire.sim.network.figures import network_figures
from hire.sim.network.steps import Network
from hire.sim.results.metrics import Figures, metrics
from hire.sim.results.recorder import Recorder
from hire.sim.results.store import Tables, scratch_tables
from hire.sim.traces.sources import load_of, load_trace
from hire.sim.traces.trace import Trace


def policy_of(config: SimConfig) -> Policy:
    """--objective and --fairness go to its option of that name, or else to its attribute."""
    for flag in config.options.keys() & config.policy_flags:
        raise InputError(f"give --{flag} or --option {flag}, not both")
    is_made = is_policy(config.policy)
    taken = policy_options(policy_class(config.policy)) if config.policy_flags and not is_made else ()
    flags: dict[str, object] = {flag: getattr(config, flag) for flag in config.policy_flags if flag in taken}
    policy = load_policy(config.policy, {**flags, **config.options})
    for flag in POLICY_FLAGS:
        if flag in flags or flag in config.options or (is_made and flag not in config.policy_flags):
            continue
        if hasattr(policy, flag):
            setattr(policy, flag, getattr(config, flag))
        elif flag in config.policy_flags:
            warnings.warn(
                f"--{flag} has no effect on {policy_name(config.policy)}", HireWarning, stacklevel=4
            )
    return policy


def _warn_of_idle_traffic(config: SimConfig, trace: Trace) -> None:
    in_rows = trace.groups["traffic"].str.json_path_match("$.pattern").count()
    has_traffic = in_rows or any(timed.has_traffic for timed in trace.requests.values())
    if has_traffic and config.network == "none":
        warnings.warn("the jobs' traffic takes no time without --network fluid", HireWarning, stacklevel=3)
    elif not has_traffic and config.network != "none":
        message = "--network has no effect, since no job states a pattern; try --workload training"
        warnings.warn(message, HireWarning, stacklevel=3)


def simulate(
    config: SimConfig, out: str | Path | None = None, progress: Callable[[float], None] | None = None
) -> Figures:
    """Returns what `hire sim --json` prints, and writes the result to the directory `out` if one is given.

    `progress` is told the share of the trace that has been played, from 0 to 1.
    """
    began = time.process_time()
    if config.detail and out is None:
        warnings.warn("--detail has no effect without --out", HireWarning, stacklevel=2)
    run = Run(config)
    _warn_of_idle_traffic(config, run.trace)
    with scratch_tables(None if out is None else Path(out)) as tables:
        network = None
        if config.network == "fluid":
            network = Network(run.cluster, tables, run.trace.start, config.exact_steps, config.start_up)
        end = run.play(tables, network, progress)
        summary = run.summary(tables, end, time.process_time() - began)
        if out is not None:
            run.publish(tables, summary, Path(out))
    return summary


def drawn_jobs(config: SimConfig, trace: Trace, cluster: Cluster) -> Iterator[Job]:
    """With the INC alternatives, demands and tenants that the configuration draws."""
    compstore, mix = load_compstore(config.compstore), config.service_mix
    return trace_jobs(trace, compstore, config.mu, config.seed, mix, config.tenants, cluster.servers)


class Run:
    """A configuration's policy, cluster and jobs, to be played once over any network."""

    def __init__(self, config: SimConfig, check: Callable[[SimConfig, Trace], None] | None = None) -> None:
        """`check` may refuse the trace."""
        cluster = config.empty_cluster()
        policy = policy_of(config)
        for sentence in config.idle_flags():
            warnings.warn(sentence, HireWarning, stacklevel=3)
        per_task = getattr(policy, "shared_per_task", False)
        if config.equal_terms and not per_task:
            warnings.warn(
                f"--equal-terms has no effect on {policy_name(config.policy)}", HireWarning, stacklevel=3
            )
        cluster.switches.shared_per_task = per_task and not config.equal_terms
        cluster.detailed = config.detail
        profiles = load_profiles(config.profile)
        trace = load_trace(config)
        if check:
            check(config, trace)
        jobs = drawn_jobs(config, trace, cluster)
        if config.precedence and not trace.requests and not trace.groups["parents"].list.len().sum():
            warnings.warn("--precedence has no effect, since no group has parents", HireWarning, stacklevel=3)
        self.config, self.cluster, self.trace, self.jobs = config, cluster, trace, jobs
        self._policy, self._profiles = policy, profiles

    def play(
        self,
        tables: Tables,
        network: Carrier | None,
        progress: Callable[[float], None] | None = None,
        wait: Callable[[int], None] | None = None,
    ) -> int:
        """Returns the trace time reached. `wait` is the `Engine`'s."""
        config, cluster, trace, jobs = self.config, self.cluster, self.trace, self.jobs
        policy, profiles = self._policy, self._profiles
        span = config.duration_ms or trace.groups.select(pl.col("arrival").max() - trace.start).item() or 1
        recorder = Recorder(
            cluster, tables, progress and (lambda now: progress(min(1, (now - trace.start) / span)))
        )
        recorder.time_solver(policy)
        engine = Engine(
            cluster,
            policy,
            with_profiles(jobs, profiles, config.critical, config.seed) if profiles else jobs,
            recorder,
            trace.start,
            Tenants(config.estimates, config.seed),
            draw_faults(
                config, cluster.servers.size, trace.start, cluster.switches.size, len(cluster.link_loads)
            ),
            TrueSlowdowns(profiles, cluster.servers.capacity[CPU].tolist(), config.seed)
            if profiles
            else None,
            Rules(config.precedence, config.think_ms, pause=config.preset == "paper"),
            network,
            wait,
        )
        return engine.run(config.duration_ms and trace.start + config.duration_ms)

    def summary(self, tables: Tables, end: int, cpu_s: float) -> Figures:
        """Of a run that has written its tables, and reached the trace time `end`."""
        config, trace = self.config, self.trace
        size = trace.groups.select(
            jobs=pl.col("job").n_unique(), task_groups=pl.len(), tasks=pl.col("tasks").sum()
        )
        measured_from = trace.start + config.warm_up_ms
        summary = {
            "synthetic": trace.synthetic,
            "load": load_of(config),
            **size.row(0, named=True),
            "skipped": dict(trace.skipped),
            **metrics(tables.scan, measured_from),
            "network": None if config.network == "none" else network_figures(tables.scan, measured_from),
            "simulated_s": (end - trace.start) / 1000,
            "cpu_s": round(cpu_s, 2),
        }
        if config.services and config.services.keys().isdisjoint(summary["services"]):
            warnings.warn(
                "--services has no effect, since no job drew one of them", HireWarning, stacklevel=3
            )
        summary["job_states"]["skipped"] = trace.skipped_jobs
        return summary

    def publish(self, tables: Tables, summary: Figures, out: Path) -> None:
        config, trace = self.config, self.trace
        run = {
            "hire_version": version("hire-inc"),
            "config": config.model_dump(mode="json"),
            "measured_from_ms": trace.start + config.warm_up_ms,
        }
        tables.publish(out, run, summary, config.detail)
