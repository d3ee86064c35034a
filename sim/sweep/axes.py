"""What a grid file varies. A list or a range, under any flag or policy option, is an axis."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

from hire.common.documents import FormatVersion, Place, PlacedError, Section, fold, validate
from hire.common.errors import InputError, unknown
from hire.common.units import Count
from hire.scheduler.defaults import DEFAULT_FAIRNESS, DEFAULT_POLICY
from hire.sim.config import Failures, Share, SimConfig, SlowShare
from hire.topologies.graph import SwitchSetup

MAX_RUNS = 20_000
AXES = {
    "seed": "seeds",
    "failures": "failures",
    "slow": "slow",
    "fairness": "fairness",
    "mu": "mu",
    "switches": "switches",
    "policy": "policies",
}
"""The axes that every grid has: a run's field, and the grid's key for it."""
_TAKE_LISTS = ("trace", "profile", "services")
"""One run takes a list of these, so their axis is a list of lists."""


class _Range(Section):
    first: Annotated[Decimal, Field(alias="from", ge=0, le=10**14)]
    to: Annotated[Decimal, Field(ge=0, le=10**14)]
    step: Annotated[Decimal, Field(gt=0, le=10**14)] | None = None


def _listed(values: object) -> object:
    return [word.strip() for word in values.split(",")] if isinstance(values, str) else values


def _numbers(values: object, usual_step: Decimal | None) -> object:
    if not isinstance(values, Mapping):
        return values
    span = validate(_Range, values)
    if (step := span.step or usual_step) is None:
        raise PlacedError(("step",), "this key is required")
    if span.to < span.first:
        raise PlacedError(("to",), "should be at least `from`")
    if span.to - span.first > step * MAX_RUNS:
        raise InputError(f"more than {MAX_RUNS:,} values")
    return [f"{span.first + i * step:f}" for i in range(int((span.to - span.first) / step) + 1)]


def _levels(values: object) -> object:
    return [values] if isinstance(values, str) else _numbers(values, Decimal("0.05"))


def _seeds(values: object) -> object:
    if isinstance(values, str):
        raise InputError("should name each seed, such as [0, 1, 2] or {from: 0, to: 9}")
    return _numbers(values, Decimal(1))


class UsualAxes(Section):
    """The keys of `AXES`."""

    version: FormatVersion = 1
    policies: Annotated[tuple[str, ...], BeforeValidator(_listed)] = (DEFAULT_POLICY,)
    mu: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], BeforeValidator(_levels)] = (1,)
    fairness: Annotated[tuple[Share, ...], BeforeValidator(_levels)] = (DEFAULT_FAIRNESS,)
    slow: Annotated[tuple[SlowShare, ...], BeforeValidator(_levels)] = (0,)
    failures: Annotated[tuple[Failures, ...], BeforeValidator(_levels)] = (0,)
    seeds: Annotated[tuple[Count, ...], BeforeValidator(_seeds)] = (0,)
    switches: Annotated[
        tuple[Annotated[SwitchSetup, BeforeValidator(fold)], ...], BeforeValidator(_listed)
    ] = ("homogeneous",)


@dataclass(frozen=True)
class Axes:
    """A grid file, sorted by what its keys do. Only `usual` has been validated."""

    usual: UsualAxes
    flags: Mapping[str, Sequence[object]]
    """The other flags that have a list or a range."""
    fixed: Mapping[str, object]
    options: Mapping[str, Sequence[object]]
    """The values of each, even if there is only one."""


def read_axes(data: object) -> Axes:
    if not isinstance(data, Mapping):
        raise InputError("should be a mapping of keys to values")
    others = (*AXES, "policy_flags", "fit_load")
    flags = [str(fold(name)) for name in SimConfig.model_fields if name not in others]
    given: dict[str, object] = {}
    for key, value in data.items():
        if (name := str(fold(key))) not in (known := [*UsualAxes.model_fields, *flags]):
            raise PlacedError((key,), unknown("key", key, known))
        if name in given:
            raise PlacedError((key,), "this key is given twice")
        given[name] = value
    usual = validate(UsualAxes, {name: value for name, value in given.items() if name not in flags})
    options = validate(SimConfig, {"options": given.pop("options", None)}).options
    varied = {name: _axis((name,), value) for name, value in given.items() if name in flags}
    return Axes(
        usual,
        {name: values for name, values in varied.items() if values},
        {name: given[name] for name, values in varied.items() if not values},
        {name: _axis(("options", name), value) or [value] for name, value in options.items()},
    )


def check_size(factors: Iterable[int]) -> None:
    if (runs := math.prod(factors)) > MAX_RUNS:
        raise InputError(f"{runs:,} runs are more than the {MAX_RUNS:,} that a grid may have")


def check_distinct(place: Place, values: Sequence[object], meanings: Iterable[Hashable] = ()) -> None:
    """`meanings` stand for values that can be written in several ways."""
    if not values:
        raise PlacedError(place, "should have at least one value")
    seen: set[Hashable] = set()
    for index, meaning in enumerate(meanings or map(repr, values)):
        if meaning in seen:
            raise PlacedError((*place, index), f"{values[index]} is given twice")
        seen.add(meaning)


def _axis(place: Place, value: object) -> list[object] | None:
    """None if it is one value."""
    if isinstance(value, Mapping) and {"from", "to"} & set(map(fold, value)):
        try:
            value = _numbers(value, None)
        except PlacedError as error:
            raise PlacedError(place + error.place, error.cause) from None
        except InputError as error:
            raise PlacedError(place, str(error)) from None
    if not isinstance(value, list):
        return None
    if place[0] in _TAKE_LISTS and not any(isinstance(each, list | Mapping) for each in value):
        return None
    check_distinct(place, value)
    return value
