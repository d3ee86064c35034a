"""Everything that decides the result of a run."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from hire.common.documents import Keyword, PlacedError, Section, fold
from hire.common.units import Count, parse_duration
from hire.scheduler.defaults import DEFAULT_POLICY
from hire.scheduler.plugins.fairness import DEFAULT_FAIRNESS
from hire.scheduler.plugins.objective import OBJECTIVES, parse_objective
from hire.sim.models.estimates import Estimates, parse_estimates
from hire.topologies.graph import SwitchSetup
from hire.topologies.loader import Preset

Seconds = Annotated[float, BeforeValidator(lambda time: parse_duration(time) / 1000)]
Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
SlowShare = Annotated[float, Field(ge=0, le=0.9, allow_inf_nan=False)]
Failures = Annotated[float, Field(ge=0, le=1440, allow_inf_nan=False)]


def _several(paths: object) -> object:
    return [paths] if isinstance(paths, str | Path) else paths


class SimConfig(Section):
    """The flags of `hire sim`. A time is a number of seconds, or text such as `"36h"`."""

    trace: Annotated[tuple[Path, ...], BeforeValidator(_several)] = ()
    format: Keyword | None = None
    topology: Annotated[str, BeforeValidator(str)] = "fat-tree:26"
    compstore: Path | None = None
    preset: Annotated[Preset, BeforeValidator(fold)] | None = None
    switches: Annotated[SwitchSetup, BeforeValidator(fold)] = "homogeneous"
    policy: Keyword = DEFAULT_POLICY
    equal_terms: bool = False
    """Charge a service's shared demand once a switch, even for a policy that was published without that."""
    objective: Annotated[float, BeforeValidator(parse_objective)] = OBJECTIVES["balanced"]
    """For a policy that weighs requests against switch-seconds."""
    fairness: Share = DEFAULT_FAIRNESS
    """For a policy that weighs it against flow time."""
    estimates: Annotated[Estimates, BeforeValidator(parse_estimates)] = "exact"
    """How well tenants know their durations."""
    tenants: Annotated[Count, Field(ge=1, le=100_000)] = 8
    """Who own the jobs for which the trace names no owner."""
    slow: SlowShare = 0
    """The share of its time for which a server is slow."""
    slow_by: Annotated[float, Field(ge=1, le=1000, allow_inf_nan=False)] = 4
    failures: Failures = 0
    """Of each server, in a day of working."""
    fault_time: Annotated[Seconds, Field(ge=1)] = 300
    """The mean length of a slow spell, and of a repair."""
    profile: Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], BeforeValidator(_several)] = ()
    """Names or files of the programs that jobs run. With none, tasks do not slow one another."""
    critical: Share = 0.1
    """With profiles: the share of jobs that are made latency-critical, beside those of high priority."""
    mu: Share = 1
    """The share of jobs that get an INC alternative."""
    load: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1
    """A factor on the jobs of the built-in workload, or of a model."""
    seed: Count = 0
    start: Seconds | None = None
    duration: Annotated[Seconds, Field(gt=0)] | None = None
    """It includes the warm-up. None runs until nothing more can happen."""
    warm_up: Seconds = 0

    @model_validator(mode="after")
    def _leaves_time_to_measure(self) -> Self:
        if self.duration is not None and self.warm_up >= self.duration:
            raise PlacedError(("warm-up",), "should be shorter than the duration, which includes it")
        return self

    @property
    def start_ms(self) -> int | None:
        return None if self.start is None else round(self.start * 1000)

    @property
    def duration_ms(self) -> int | None:
        return None if self.duration is None else round(self.duration * 1000)

    @property
    def warm_up_ms(self) -> int:
        return round(self.warm_up * 1000)
