"""A grid file: the flags of `hire sim`, some of them with several values."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from math import prod
from os.path import expanduser
from pathlib import Path
from typing import Any

from hire.common.documents import Place, PlacedError, document, fold, validate
from hire.common.errors import HireWarning, InputError, unknown
from hire.scheduler.framework.loading import locate, policy_class, policy_name, policy_options
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.config import SimConfig
from hire.sim.models.colocation import load_profiles
from hire.sim.run import policy_of
from hire.sim.sweep.axes import AXES, Axes, check_distinct, check_size, read_axes
from hire.topologies.loader import Preset

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
_INNER = ("failures", "slow", "fairness", "mu", "switches")


@dataclass(frozen=True)
class Grid:
    """The runs that a grid file stands for."""

    name: str
    runs: tuple[SimConfig, ...]
    """Their paths are absolute. Seeds vary slowest, so a sweep that is cut short has whole curves."""
    flags: tuple[str, ...] = ()
    """The fields that it varies, beside those of `AXES`."""

    def varied(self, run: SimConfig) -> dict[str, Any]:
        """What tells the run from the others, beside the fields of `AXES`."""
        return run.model_dump(mode="json", include=set(self.flags), by_alias=True)


def load_grid(spec: str | Path) -> Grid:
    """From a file, or by the name of a shipped grid. Everything but the traces' content is checked."""
    path = Path(spec)
    if not path.is_file() and not path.suffix and len(path.parts) <= 1:
        if fold(path.name) not in SHIPPED:
            raise InputError(f"{spec}: no such file, and {unknown('grid', str(spec), SHIPPED)}")
        path = SHIPPED[str(fold(path.name))]
    folder = path.absolute().parent
    with document(path) as data:
        axes = read_axes(data)
        usual = axes.usual.model_copy(
            update={"policies": tuple(policy_name(name, folder) for name in axes.usual.policies)}
        )
        for key in AXES.values():
            check_distinct((key,), getattr(usual, key))
        taken = _options_taken(usual.policies, axes.options)
        inner = [getattr(usual, key) for key in _INNER]
        variants = sum(prod(map(len, options.values())) for options in taken.values())
        check_size([variants, *map(len, (usual.seeds, *inner, *axes.flags.values()))])
        settings = _settings(axes, folder)
        policies = list(_variants(taken, settings[0]))
    runs = tuple(
        setting.model_copy(update={"seed": seed, **dict(zip(_INNER, cell, strict=True)), **policy})
        for seed, setting, cell, policy in product(usual.seeds, settings, product(*inner), policies)
    )
    _warn_of_idle_flags(runs)
    fields = [name.replace("-", "_") for name in axes.flags]
    return Grid(path.stem, runs, (*fields, *["options"] * (variants > len(taken))))


def _settings(axes: Axes, folder: Path) -> list[SimConfig]:
    """One for each combination of the values of `axes.flags`."""
    given = {"fairness": axes.usual.fairness[0]} if "fairness" in axes.usual.model_fields_set else {}
    files = cache(partial(_files, folder))

    def setting(picks: Mapping[str, int]) -> SimConfig:
        try:
            picked = {name: axes.flags[name][pick] for name, pick in picks.items()}
            config = validate(SimConfig, {**axes.fixed, **given, **picked})
            found = files(config.trace, config.compstore, config.topology, config.preset, config.profile)
        except PlacedError as error:
            if (name := str(error.place[0]) if error.place else "") not in picks:
                raise
            raise PlacedError((name, picks[name], *error.place[1:]), error.cause) from None
        return config.model_copy(update=found)

    first = dict.fromkeys(axes.flags, 0)
    for name, values in axes.flags.items():
        check_distinct((name,), values, [setting(first | {name: pick}) for pick in range(len(values))])
    cells = product(*(range(len(values)) for values in axes.flags.values()))
    return [setting(dict(zip(axes.flags, cell, strict=True))) for cell in cells]


def _options_taken(
    policies: Sequence[str], options: Mapping[str, Sequence[object]]
) -> dict[str, dict[str, Sequence[object]]]:
    """For each policy, those of the grid's options that it has."""
    taken: dict[str, dict[str, Sequence[object]]] = {}
    known: set[str] = set()
    for index, policy in enumerate(policies):
        with _at(("policies", index)):
            locate(policy)
            if any(Path(policy).name == Path(other).name for other in taken):
                raise InputError(f"a report could not tell two policies named {Path(policy).name} apart")
            known.update(own := policy_options(policy_class(policy)) if options else {})
        taken[policy] = {key: values for key, values in options.items() if key in own}
    for key in sorted(options.keys() - known):
        raise PlacedError(("options", key), f"no policy of the grid has it: {unknown('option', key, known)}")
    return taken


def _variants(
    taken: Mapping[str, Mapping[str, Sequence[object]]], setting: SimConfig
) -> Iterator[dict[str, object]]:
    """The fields `policy` and `options`, for each policy and each combination of its options' values."""
    for policy, options in taken.items():
        for values in product(*options.values()):
            fields: dict[str, object] = {"policy": policy, "options": dict(zip(options, values, strict=True))}
            with _at(("options",)):
                if options or setting.policy_flags:
                    policy_of(setting.model_copy(update=fields))
            yield fields


def _warn_of_idle_flags(runs: Sequence[SimConfig]) -> None:
    """Of those that do nothing in any run that sets them."""
    idle = Counter(sentence for run in runs for sentence in run.idle_flags())
    for sentence, count in idle.items():
        name = sentence.split()[0].removeprefix("--").replace("-", "_")
        if count == sum(getattr(run, name) != SimConfig.model_fields[name].default for run in runs):
            warnings.warn(sentence, HireWarning, stacklevel=1)


def _files(
    folder: Path,
    traces: Sequence[Path],
    store: Path | None,
    topology: str,
    preset: Preset | None,
    profiles: Sequence[str],
) -> dict[str, object]:
    """The fields that name files, checked, and with their paths taken from the grid's folder."""

    def find(path: str | Path) -> Path:
        return (folder / expanduser(path)).resolve()  # noqa: PTH111 (pathlib's may raise)

    traces = tuple(map(find, traces))
    for index, trace in enumerate(traces):
        if not trace.is_file():
            raise PlacedError(("trace", index), f"there is no file {trace}")
    store = store and find(store)
    with _at(("compstore",)):
        compstore = load_compstore(store)
    is_file = find(topology).is_file() or Path(topology).suffix
    topology = str(find(topology)) if is_file else str(fold(topology))
    with _at(("topology",)):
        compstore.topology(topology, preset)
    profiles = tuple(str(find(name) if find(name).is_file() else name) for name in profiles)
    with _at(("profile",)):
        load_profiles(profiles)
    return {"trace": traces, "compstore": store, "topology": topology, "profile": profiles}


@contextmanager
def _at(place: Place) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise PlacedError(place, str(error)) from None
