"""A workload model, and the YAML file that holds it. docs/workload.md explains each key."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PlainSerializer, model_validator

from hire.common.documents import FormatVersion, PlacedError, Section, document, validate
from hire.common.errors import InputError
from hire.common.output import document_text, map_leaves, writing
from hire.common.units import CORE, Cores, Count, Duration, Size, format_size
from hire.sim.traces.formats import format_of
from hire.sim.workload.distributions import Amount, Percentiles, Share, mean_of

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY
MOST_GROUPS_A_BURST = 10_000_000
ALWAYS_ONE: dict[float, float] = {0: 1, 100: 1}
ALWAYS_ZERO: dict[float, float] = {0: 0, 100: 0}


def _time_as_text(ms: int) -> str:
    units = {"h": 1000 * HOUR, "s": 1000, "ms": 1}
    return next(f"{ms // length}{unit}" for unit, length in units.items() if ms % length == 0)


Time = Annotated[Duration, PlainSerializer(_time_as_text)]
Chance = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
Shape = tuple[
    Annotated[Cores, Field(gt=0, le=10**4 * CORE), PlainSerializer(lambda cpu: cpu / CORE)],
    Annotated[Size, Field(gt=0), PlainSerializer(format_size)],
    Share,
]
"""One task's CPU and memory, and how common they are."""
Shapes = Annotated[tuple[Shape, ...], Field(min_length=1)]


class ArrivalModel(Section):
    """When jobs arrive: in bursts, which follow an hourly rate that surges and ebbs at random."""

    jobs_per_hour: tuple[tuple[Amount, ...], ...]
    """A row a day. The rows repeat for ever."""
    period: Time = 1000 * HOUR
    """Time is drawn in periods, each from a seed of its own."""
    surge_every: Time = 1000 * HOUR
    surge: Percentiles = ALWAYS_ONE
    """A factor on the rate. Only its shape counts, not its mean."""
    pause: Percentiles = ALWAYS_ONE
    """From one burst's start to the next, in mean pauses at the rate of the moment."""
    burst_jobs: Percentiles = ALWAYS_ONE
    burst_gap_s: Percentiles = ALWAYS_ZERO
    burst_spacing_s: Percentiles = ALWAYS_ZERO
    """The least time from the end of a burst to the next."""

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        if not any(map(any, self.jobs_per_hour)):
            raise PlacedError(("jobs-per-hour",), "should have a rate above 0")
        if self.period % (1000 * HOUR) or not 0 < self.period <= 1000 * WEEK:
            raise PlacedError(("period",), "should be a whole number of hours, from 1h to 168h")
        if not self.surge_every or self.surge_every % 1000 or self.period % self.surge_every:
            raise PlacedError(("surge-every",), "should be a whole number of seconds that divides the period")
        for key, curve in (("surge", self.surge), ("pause", self.pause)):
            if mean_of(curve) < 1e-3:
                raise PlacedError((key,), "should have a mean near 1")
        return self


class JobModel(Section):
    """How a job is made of task groups."""

    groups: Percentiles = ALWAYS_ONE
    tasks: Percentiles = ALWAYS_ONE
    """The tasks of one group."""
    most_tasks: Annotated[Count, Field(gt=0)] | None = None
    """A limit on the tasks of a job. All groups of a larger one shrink in proportion."""
    parallel: bool = False
    """Each task is one processor of a parallel job, as in SWF, and they are packed into whole servers."""
    delay_s: Percentiles = ALWAYS_ZERO
    """From a job's arrival to that of each of its later groups."""
    same_tasks: Chance = 0
    same_duration: Chance = 0
    """The chance that a group takes the rank drawn for its job rather than one of its own."""
    parents: Percentiles = ALWAYS_ZERO
    """How many of the groups just before it link to a group."""
    paper_keeps_link: Chance = 1
    """The chance that the published cleaning leaves a group its last parent. It drops all others."""


class SizeClass(Section):
    """The run times and demands of the groups with at least `from_tasks` tasks, up to the next class."""

    from_tasks: Count
    duration_s: Percentiles
    shapes: Shapes
    applications: dict[Annotated[int, Field(ge=-1, le=10**9)], Share] = Field(default_factory=dict)
    """The weights of applications, by their numbers in SWF, where -1 is an unknown one."""


class ResidentModel(Section):
    """Applications of identical containers that run from time 0 and never end."""

    applications: Annotated[Count, Field(le=10**6)]
    containers: Percentiles
    shapes: Shapes


class Model(Section):
    """A whole workload model, as its file holds it."""

    version: FormatVersion
    source: str = ""
    start: Time = 0
    """Where a window opens unless the user says otherwise."""
    arrivals: ArrivalModel
    jobs: JobModel = JobModel()
    classes: Annotated[tuple[SizeClass, ...], Field(min_length=1)]
    residents: ResidentModel | None = None

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        sizes = [size_class.from_tasks for size_class in self.classes]
        if sizes[0] != 1 or any(later <= earlier for earlier, later in pairwise(sizes)):
            raise PlacedError(("classes",), "from-tasks should start at 1 and rise from class to class")
        if self.arrivals.burst_jobs[100] * self.jobs.groups[100] > MOST_GROUPS_A_BURST:
            cause = f"the largest burst of the largest jobs has more than {MOST_GROUPS_A_BURST:,} groups"
            raise PlacedError(("jobs", "groups"), cause)
        return self


def _without_trailing_zeros(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def save_model(model: Model, path: Path) -> None:
    data = model.model_dump(by_alias=True, exclude_defaults=True)
    with writing(path) as file:
        file.write(document_text(map_leaves(_without_trailing_zeros, data), path))


def load_model(path: Path | None = None) -> Model:
    """Reads a model file, or by default the built-in workload."""
    if path and (format := format_of(path)) not in (None, "model"):
        raise InputError(
            f"{path}: this is a trace ({format}), not a model; `hire workload fit` makes one of it"
        )
    with document(path or Path(__file__).with_name("builtin.yaml")) as data:
        return validate(Model, data)
