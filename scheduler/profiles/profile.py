"""Profiles: what was measured of a program, and how much its neighbours on a server slow it.

A *pressure* is a vector over `SHARED`: the share of each of the machine's resources that the other programs
use. The pressures of neighbours add. `hire.profiler` measures and fits what is stored here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from hire.common.documents import FormatVersion, Name, PlacedError, Section, document, fold, validate
from hire.common.errors import InputError, unknown
from hire.common.limits import Limited
from hire.common.types import Floats

SHARED: tuple[str, ...] = ("cpu", "cache", "memory-bandwidth", "disk", "network")
"""What co-located programs fight over."""
MAX_OBSERVATIONS = 1000

Number = Annotated[float, Field(ge=-1e15, le=1e15, allow_inf_nan=False)]
Magnitude = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]


class Pressure(Section):
    cpu: Share = 0
    cache: Share = 0
    memory_bandwidth: Share = 0
    disk: Share = 0
    network: Share = 0

    @classmethod
    def of(cls, vector: ArrayLike) -> Self:
        return cls.model_validate(dict(zip(SHARED, np.asarray(vector).tolist(), strict=True)))

    @property
    def vector(self) -> Floats:
        return np.array([self.cpu, self.cache, self.memory_bandwidth, self.disk, self.network], np.float64)


class Rise(Section):
    """One resource's term of the statistical curve: nothing up to `knee`, and `gain` at a pressure of 1."""

    gain: Magnitude = 0
    knee: Annotated[Share, Field(lt=1)] = 0
    power: Annotated[Number, Field(gt=0, le=10)] = 1


class Curve(Section):
    cpu: Rise = Rise()
    cache: Rise = Rise()
    memory_bandwidth: Rise = Rise()
    disk: Rise = Rise()
    network: Rise = Rise()


class Neuron(Section):
    """One hidden unit of the learned model. No weight is negative, so more pressure never helps."""

    gain: Magnitude
    bias: Number
    weights: tuple[Magnitude, Magnitude, Magnitude, Magnitude, Magnitude]


def curve_excess(terms: Floats, pressures: Floats) -> Floats:
    """Slowdown less 1, [n]. `terms` is [SHARED, (gain, knee, power)]."""
    gain, knee, power = terms.T
    excess: Floats = (np.maximum(pressures - knee, 0) / (1 - knee)) ** power @ gain
    return excess


def learned_excess(neurons: Floats, pressures: Floats) -> Floats:
    """Slowdown less 1, [n]. `neurons` is [units, (gain, bias, *SHARED)]."""
    gain, bias, weights = neurons[:, 0], neurons[:, 1], neurons[:, 2:]
    excess: Floats = (np.tanh(pressures @ weights.T + bias) - np.tanh(bias)) @ gain
    return excess


@dataclass(eq=False)
class Predictor:
    """A fitted model as arrays. Past a resource's highest measured pressure it goes on at the mean slope."""

    learned: bool
    parameters: Floats
    reach: Floats

    def __post_init__(self) -> None:
        self._slopes = self._excess(np.diag(self.reach)) / np.maximum(self.reach, 1e-9)

    def _excess(self, pressures: Floats) -> Floats:
        return (learned_excess if self.learned else curve_excess)(self.parameters, pressures)

    def __call__(self, pressures: Floats) -> Floats:
        within = np.clip(pressures, 0, self.reach)
        excess = self._excess(within) + np.maximum(pressures - self.reach, 0) @ self._slopes
        slowdowns: Floats = 1 + np.maximum(excess, 0) * pressures.any(axis=-1)
        return slowdowns


class Errors(Section):
    """Mean relative error of the slowdown, in cross-validation."""

    curve: Magnitude
    learned: Magnitude
    no_slowdown: Magnitude


class Interference(Section):
    source: str = ""
    cores: Annotated[int, Field(ge=1)] = 1
    """How many one copy of the program occupies."""
    exerts: Pressure
    curve: Curve | None = None
    learned: Annotated[tuple[Neuron, ...], Field(min_length=1, max_length=64)] | None = None
    errors: Errors | None = None
    observations: Annotated[
        tuple[tuple[Share, Share, Share, Share, Share, Positive], ...],
        Field(min_length=1, max_length=MAX_OBSERVATIONS),
    ]
    """Each is a pressure and then the slowdown that was measured under it, which noise may put below 1."""

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if (self.curve is None) == (self.learned is None):
            raise PlacedError((), "give one model: either 'curve' or 'learned'")
        return self

    @cached_property
    def predictor(self) -> Predictor:
        rows: Sequence[Sequence[float]]
        if self.curve is not None:
            rows = [(rise.gain, rise.knee, rise.power) for _, rise in self.curve]
        else:
            rows = [(neuron.gain, neuron.bias, *neuron.weights) for neuron in self.learned or ()]
        reach = np.array(self.observations, np.float64)[:, :-1].max(axis=0)
        return Predictor(self.curve is None, np.array(rows, np.float64), reach)


"""What a limit can be put on: cores, bytes, and twice bytes a second."""
Outcome = Literal["done", "killed", "timed-out", "failed"]


class Trial(Section):
    """One run under limits."""

    limits: Mapping[Limited, Positive] = {}
    outcome: Outcome = "done"
    performance: Magnitude
    """1 is that of a run with no limit."""
    uses: Mapping[Limited, Magnitude] = {}


class Bottleneck(Section):
    """How a limit on a rate stretches the run: towards `(scale * work / limit) ** power`."""

    scale: Magnitude
    power: Annotated[Number, Field(gt=0, le=4)]
    sharpness: Annotated[Number, Field(ge=1, le=50)]
    """1 if waiting for the resource adds to the rest of the run; large if the two overlap."""


class MemoryLevel(Section):
    limit: Magnitude
    performance: Share
    work: Mapping[Limited, Magnitude] = {}
    """The rate of each other resource that would do this run's work in the unlimited run's time."""


class Surface(Section):
    """Performance as a function of limits. `hire.profiler.surface` evaluates it."""

    source: str = ""
    uses: Mapping[Limited, Magnitude]
    """With no limit. It has only the resources that were studied."""
    bottlenecks: Mapping[Limited, Bottleneck] = {}
    overlap: Annotated[Number, Field(ge=1, le=50)] = 1
    """1 if the delays of several bottlenecks add; large if only the worst counts."""
    memory: tuple[MemoryLevel, ...] = ()
    error: Magnitude | None = None
    """Mean absolute error of performance, in cross-validation."""
    trials: tuple[Trial, ...] = ()

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if any(low.limit >= high.limit for low, high in pairwise(self.memory)):
            raise PlacedError(("memory",), "give the levels by rising limit")
        return self


class Profile(Section):
    version: FormatVersion = 1
    name: Name
    about: str = ""
    latency_critical: bool = False
    interference: Interference | None = None
    surface: Surface | None = None

    @property
    def interferes(self) -> bool:
        """Whether it was measured beside other work. If not, it exerts nothing and nothing slows it."""
        return self.interference is not None

    @property
    def exerts(self) -> Floats:
        """[SHARED]: the pressure on others when copies of the program fill all the cores of a machine."""
        return (self.interference.exerts if self.interference else Pressure()).vector

    def slowdown(self, pressures: ArrayLike) -> Floats:
        """[n, SHARED] to [n]: exactly 1 with no pressure, and never less with more."""
        given = np.asarray(pressures, np.float64)
        return self.interference.predictor(given) if self.interference else np.ones(given.shape[:-1])

    @property
    def observations(self) -> tuple[Floats, Floats]:
        """The pressures [m, SHARED] and slowdowns [m] that were measured. Noise may put one below 1."""
        rows = self.interference.observations if self.interference else ()
        table = np.array(rows, np.float64).reshape(-1, len(SHARED) + 1)
        return table[:, :-1], table[:, -1]


class _Catalogue(Section):
    profiles: tuple[Profile, ...] = ()


@cache
def _builtin() -> tuple[Profile, ...]:
    with document(Path(__file__).with_name("profiles.yaml")) as data:
        return validate(_Catalogue, data).profiles


def builtin_profiles() -> dict[str, Profile]:
    return {profile.name: profile for profile in _builtin()}


def load_profile(name_or_path: str | Path) -> Profile:
    """A built-in profile, by its name in any letter case, or the one in a file. A `Path` is always a file."""
    path = Path(name_or_path)
    if isinstance(name_or_path, str) and path.name == name_or_path and not path.suffix:
        known = builtin_profiles()
        if profile := known.get(str(fold(name_or_path))):
            return profile
        if not path.is_file():
            raise InputError(unknown("profile", name_or_path, known))
    with document(path) as data:
        return validate(Profile, data)
