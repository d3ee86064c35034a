"""Everything that decides the result of a run."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from hire.common.documents import Keyword, PlacedError, Section, fold
from hire.common.errors import InputError
from hire.common.units import Count, parse_bandwidth, parse_delay, parse_duration, parse_ratio
from hire.scheduler.defaults import DEFAULT_FAIRNESS, DEFAULT_POLICY
from hire.scheduler.framework.loading import policy_name
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.plugins.options import OBJECTIVES, parse_objective
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.models.estimates import Estimates, parse_estimates
from hire.topologies.graph import SwitchSetup, Topology
from hire.topologies.loader import Preset
from hire.topologies.machines import as_list
from hire.topologies.speeds import Shaping

POLICY_FLAGS = ("objective", "fairness")
"""The flags that stand for an option of the policy."""

Seconds = Annotated[float, BeforeValidator(lambda time: parse_duration(time) / 1000)]
Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
SlowShare = Annotated[float, Field(ge=0, le=0.9, allow_inf_nan=False)]
Failures = Annotated[float, Field(ge=0, le=1440, allow_inf_nan=False)]
Weight = Annotated[Count, Field(le=1000)]
USUAL_BANDWIDTH = "100Gbit"
"""In a network for which neither the flags nor the topology give one."""


def _text_of(parse: Callable[[object], object]) -> BeforeValidator:
    """Checks a quantity, and keeps it as it was written."""

    def checked(value: object) -> str:
        parse(value)
        return str(value)

    return BeforeValidator(checked)


def _mix(services: object) -> object:
    """`netcache=3,sharp` gives each a weight, which is 1 if it is left out."""
    listed = services.split(",") if isinstance(services, str) else services
    if not isinstance(listed, list | tuple):
        return services
    pairs = [str(each).partition("=") for each in listed]
    mix = {fold(name): weight if equals else 1 for name, equals, weight in pairs}
    if len(mix) < len(pairs):
        raise InputError("a service is given twice")
    return mix


def _policy(spec: Any) -> object:
    if not isinstance(spec, str | Path) and not callable(spec) and not hasattr(spec, "round"):
        raise InputError("should be a policy's name, a file, or an object with a method `round`")
    return policy_name(spec) if isinstance(spec, str | Path) else spec


def _as_json(value: object) -> object:
    return json.loads(json.dumps(value, default=str))


class SimConfig(Section):
    """The flags of `hire sim`. A time is a number of seconds, or text such as `"36h"`."""

    trace: Annotated[tuple[Path, ...], BeforeValidator(as_list)] = ()
    workload: Annotated[Literal["alibaba", "training"], BeforeValidator(fold)] | None = None
    """The built-in one to draw, if there is no trace. By default that fitted to Alibaba's."""
    format: Keyword | None = None
    topology: Annotated[str, BeforeValidator(str)] = "fat-tree:26"
    network: Annotated[Literal["none", "fluid"], BeforeValidator(fold)] = "none"
    bandwidth: Annotated[str, _text_of(parse_bandwidth)] | None = None
    oversubscription: Annotated[str, _text_of(parse_ratio)] | None = None
    delay: Annotated[str, _text_of(parse_delay)] | None = None
    exact_steps: Count = 50
    """The network plays up to so many steps of a job one by one, and averages over more."""
    start_up: Seconds = 0
    """From when a job with traffic is placed until its first step begins."""
    compstore: Path | None = None
    preset: Annotated[Preset, BeforeValidator(fold)] | None = None
    switches: Annotated[SwitchSetup, BeforeValidator(fold)] = "homogeneous"
    policy: Annotated[Any, AfterValidator(_policy), PlainSerializer(policy_name)] = DEFAULT_POLICY
    """A name, a file, a class or an object. A result keeps only its name."""
    options: Mapping[Keyword, Annotated[Any, PlainSerializer(_as_json, when_used="json")]] = {}
    """For the policy's constructor."""
    equal_terms: bool = False
    """Charge a service's shared demand once a switch, even for a policy that was published without that."""
    objective: Annotated[float, BeforeValidator(parse_objective)] = OBJECTIVES["balanced"]
    """For a policy that weighs requests against switch-seconds."""
    fairness: Share = DEFAULT_FAIRNESS
    """For a policy that weighs it against flow time."""
    policy_flags: tuple[Literal["objective", "fairness"], ...] = ()
    """Which of those two were given, and so replace the policy's own defaults. It is filled in for you."""
    estimates: Annotated[Estimates, BeforeValidator(parse_estimates)] = "exact"
    """How well tenants know their durations."""
    tenants: Annotated[Count, Field(ge=1, le=100_000)] = 8
    """Who own the jobs for which the trace names no owner."""
    slow: SlowShare = 0
    """The share of its time for which a server is slow."""
    slow_by: Annotated[float, Field(ge=1, le=1000, allow_inf_nan=False)] = 4
    failures: Failures = 0
    """Of each server, in a day of working."""
    switch_failures: Failures = 0
    link_failures: Failures = 0
    fault_time: Annotated[Seconds, Field(ge=1)] = 300
    """The mean length of a slow spell, and of a repair."""
    profile: Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], BeforeValidator(as_list)] = ()
    """Names or files of the programs that jobs run. With none, tasks do not slow one another."""
    critical: Share = 0.1
    """With profiles: the share of jobs that are made latency-critical, beside those of high priority."""
    mu: Share = 1
    """The share of jobs that get an INC alternative."""
    services: Annotated[Mapping[Keyword, Weight], BeforeValidator(_mix)] = {}
    """What is drawn for the jobs that name no service, and how often. By default all but DAIET, evenly."""
    load: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1
    """A factor on the jobs of the built-in workload, or of a model."""
    fit_load: bool = False
    """Scale the built-in workload down to the cluster, unless a preset is set. True if `load` is left out."""
    precedence: bool = False
    """A group waits until the groups that link to it have finished."""
    think_time: Seconds | None = None
    """The length of every round, in place of the policy's own."""
    seed: Count = 0
    start: Seconds | None = None
    duration: Annotated[Seconds, Field(gt=0)] | None = None
    """It includes the warm-up. None runs until nothing more can happen."""
    warm_up: Seconds = 0
    detail: bool = False
    """Also record where each task ran, and why each group waited. It changes no figure."""

    @model_validator(mode="before")
    @classmethod
    def _note_what_was_given(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        keys = {fold(key) for key, value in data.items() if value is not None}
        noted = {"policy-flags": [f for f in POLICY_FLAGS if f in keys], "fit-load": "load" not in keys}
        return {**data, **{key: value for key, value in noted.items() if key not in keys}}

    @model_validator(mode="after")
    def _leaves_time_to_measure(self) -> Self:
        if self.duration is not None and self.warm_up >= self.duration:
            raise PlacedError(("warm-up",), "should be shorter than the duration, which includes it")
        return self

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.trace and self.workload:
            raise PlacedError(("workload",), "it stands in place of a trace, so give only one of them")
        return self

    def __hash__(self) -> int:
        """A sweep keys its runs by their configurations. The options' values need not be hashable."""
        return hash(tuple(value for name, value in self if name not in ("options", "services")))

    def load_topology(self) -> Topology:
        topology = load_compstore(self.compstore).topology(self.topology, self.preset)
        if self.network == "none":
            return topology
        bandwidth = self.bandwidth or (USUAL_BANDWIDTH if min(topology.bandwidths) == math.inf else None)
        return topology.shaped(Shaping.from_flags(bandwidth, self.oversubscription, self.delay))

    def empty_cluster(self) -> Cluster:
        compstore = load_compstore(self.compstore)
        return compstore.cluster(
            self.load_topology().with_setup(self.switches, list(compstore.services), self.seed)
        )

    def idle_flags(self) -> Iterator[str]:
        """A sentence for each flag that does nothing without another."""
        needs = {
            "slow_by": ["slow"],
            "fault_time": ["slow", "failures", "switch_failures", "link_failures"],
            "critical": ["profile"],
            "format": ["trace"],
        }
        for flag, others in needs.items():
            if getattr(self, flag) != SimConfig.model_fields[flag].default and not any(
                getattr(self, o) for o in others
            ):
                yield f"--{fold(flag)} has no effect without --{' or --'.join(str(fold(o)) for o in others)}"
        for flag in (
            ("bandwidth", "oversubscription", "delay", "exact_steps", "start_up")
            if self.network == "none"
            else ()
        ):
            if getattr(self, flag) != SimConfig.model_fields[flag].default:
                yield f"--{fold(flag)} has no effect without --network fluid"

    @property
    def draws_alibaba(self) -> bool:
        return not self.trace and self.workload != "training"

    @property
    def service_mix(self) -> list[str] | None:
        """Each service as often as its weight. None for the default."""
        return (
            [name for name, weight in self.services.items() for _ in range(weight)] if self.services else None
        )

    @property
    def start_ms(self) -> int | None:
        return None if self.start is None else round(self.start * 1000)

    @property
    def duration_ms(self) -> int | None:
        return None if self.duration is None else round(self.duration * 1000)

    @property
    def think_ms(self) -> int | None:
        return None if self.think_time is None else round(self.think_time * 1000)

    @property
    def warm_up_ms(self) -> int:
        return round(self.warm_up * 1000)
