"""A grid file: the flags of `hire sim`, some of them with several values."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from os.path import expanduser
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from hire.common.documents import (
    FormatVersion,
    Place,
    PlacedError,
    Section,
    document,
    fold,
    validate,
)
from hire.common.errors import HireWarning, InputError, unknown
from hire.common.units import Count
from hire.scheduler.defaults import DEFAULT_FAIRNESS, DEFAULT_POLICY
from hire.scheduler.framework.loading import locate, policy_class, policy_name, policy_options
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.config import Failures, Share, SimConfig, SlowShare
from hire.sim.models.colocation import load_profiles
from hire.sim.run import policy_of
from hire.topologies.graph import SwitchSetup

MAX_RUNS = 20_000
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
AXES = {
    "seed": "seeds",
    "failures": "failures",
    "slow": "slow",
    "fairness": "fairness",
    "mu": "mu",
    "switches": "switches",
    "policy": "policies",
}
"""A run's field and the grid's key for it, slowest first: a sweep that is cut short has whole curves."""


class _Range(Section):
    first: Annotated[Decimal, Field(alias="from", ge=0, le=10**14)]
    to: Annotated[Decimal, Field(ge=0, le=10**14)]
    step: Annotated[Decimal, Field(gt=0, le=10**14)] | None = None


def _listed(values: object) -> object:
    return [word.strip() for word in values.split(",")] if isinstance(values, str) else values


def _numbers(values: object, usual_step: Decimal) -> object:
    if not isinstance(values, Mapping):
        return values
    span = validate(_Range, values)
    step = span.step or usual_step
    if span.to < span.first:
        raise PlacedError(("to",), "should be at least `from`")
    if span.to - span.first > step * MAX_RUNS:
        raise InputError(f"more than {MAX_RUNS:,} values")
    return [str(span.first + i * step) for i in range(int((span.to - span.first) / step) + 1)]


def _levels(values: object) -> object:
    return [values] if isinstance(values, str) else _numbers(values, Decimal("0.05"))


def _seeds(values: object) -> object:
    if isinstance(values, str):
        raise InputError("should name each seed, such as [0, 1, 2] or {from: 0, to: 9}")
    return _numbers(values, Decimal(1))


class _Axes(Section):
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
class Grid:
    """The runs that a grid file stands for."""

    name: str
    runs: tuple[SimConfig, ...]
    """Their paths are absolute."""


def load_grid(spec: str | Path) -> Grid:
    """From a file, or by the name of a shipped grid. Everything but the traces' content is checked."""
    path = Path(spec)
    if not path.is_file() and not path.suffix and len(path.parts) <= 1:
        if fold(path.name) not in SHIPPED:
            raise InputError(f"{spec}: no such file, and {unknown('grid', str(spec), SHIPPED)}")
        path = SHIPPED[str(fold(path.name))]
    with document(path) as data:
        varied, fixed = _split(data)
        axes = validate(_Axes, varied)
        folder = path.absolute().parent
        axes = axes.model_copy(
            update={"policies": tuple(policy_name(name, folder) for name in axes.policies)}
        )
        _check_axes(axes)
        fairness = {"fairness": axes.fairness[0]} if "fairness" in axes.model_fields_set else {}
        by_policy = _by_policy(_located(validate(SimConfig, fixed | fairness), folder), axes.policies)
    cells = (
        dict(zip(AXES, cell, strict=True)) for cell in product(*(getattr(axes, key) for key in AXES.values()))
    )
    return Grid(path.stem, tuple(by_policy[cell["policy"]].model_copy(update=cell) for cell in cells))


def _by_policy(common: SimConfig, policies: Sequence[str]) -> dict[str, SimConfig]:
    """Each policy gets those of the grid's options that it has."""
    configs: dict[str, SimConfig] = {}
    known: set[str] = set()
    for index, policy in enumerate(policies):
        with _at(("policies", index)):
            locate(policy)
            if any(Path(policy).name == Path(other).name for other in configs):
                raise InputError(f"a report could not tell two policies named {Path(policy).name} apart")
            known.update(taken := policy_options(policy_class(policy)) if common.options else {})
        options = {key: value for key, value in common.options.items() if key in taken}
        configs[policy] = common.model_copy(update={"policy": policy, "options": options})
        with _at(("options",)):
            if options or common.policy_flags:
                policy_of(configs[policy])
    for key in sorted(common.options.keys() - known):
        raise PlacedError(("options", key), f"no policy of the grid has it: {unknown('option', key, known)}")
    for sentence in common.idle_flags():
        warnings.warn(sentence, HireWarning, stacklevel=1)
    return configs


def _split(data: object) -> tuple[dict[str, object], dict[str, object]]:
    """The keys of `_Axes`, and those that every run shares."""
    if not isinstance(data, Mapping):
        raise InputError("should be a mapping of keys to values")
    others = (*AXES, "policy_flags", "fit_load")
    fixed = [str(fold(name)) for name in SimConfig.model_fields if name not in others]
    for key in data:
        if fold(key) not in (known := [*_Axes.model_fields, *fixed]):
            raise PlacedError((key,), unknown("key", key, known))
    return (
        {key: value for key, value in data.items() if fold(key) not in fixed},
        {key: value for key, value in data.items() if fold(key) in fixed},
    )


def _check_axes(axes: _Axes) -> None:
    runs = math.prod(len(getattr(axes, key)) for key in AXES.values())
    if runs > MAX_RUNS:
        raise InputError(f"{runs:,} runs are more than the {MAX_RUNS:,} that a grid may have")
    for key in AXES.values():
        if not (values := getattr(axes, key)):
            raise PlacedError((key,), "should have at least one value")
        seen = set()
        for index, value in enumerate(values):
            if value in seen:
                raise PlacedError((key, index), f"{value} is given twice")
            seen.add(value)


def _located(config: SimConfig, folder: Path) -> SimConfig:
    """The configuration with its files checked, and their paths taken from the grid's folder."""

    def find(path: str | Path) -> Path:
        return (folder / expanduser(path)).resolve()  # noqa: PTH111 (pathlib's may raise)

    traces = tuple(map(find, config.trace))
    for index, trace in enumerate(traces):
        if not trace.is_file():
            raise PlacedError(("trace", index), f"there is no file {trace}")
    store = config.compstore and find(config.compstore)
    with _at(("compstore",)):
        compstore = load_compstore(store)
    is_file = find(config.topology).is_file() or Path(config.topology).suffix
    topology = str(find(config.topology)) if is_file else str(fold(config.topology))
    with _at(("topology",)):
        compstore.topology(topology, config.preset)
    profiles = tuple(str(find(name) if find(name).is_file() else name) for name in config.profile)
    with _at(("profile",)):
        load_profiles(profiles)
    return config.model_copy(
        update={"trace": traces, "compstore": store, "topology": topology, "profile": profiles}
    )


@contextmanager
def _at(place: Place) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise PlacedError(place, str(error)) from None
