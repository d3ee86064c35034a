"""The settings of a run, and the one of them that an experiment's curves run along."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

from hire.common.units import format_bandwidth, parse_bandwidth, parse_delay, parse_ratio
from hire.sim.config import SimConfig
from hire.sim.report.style import natural_order
from hire.sim.results.store import Result

OPTION = "option "
"""What the name of a policy's option starts with, among the settings."""
_NOT_SETTINGS = {"policy", "options", "policy_flags", "fit_load", "equal_terms", "switches", "seed", "detail"}
_TIMES = ("start", "duration", "warm_up", "fault_time", "think_time", "start_up")
_QUANTITIES: dict[str, Callable[[object], float]] = {"delay": parse_delay, "oversubscription": parse_ratio}
_LABELS = {
    "mu": "Jobs that ask for INC, µ [%]",
    "load": "Load, as a factor on the workload",
    "failures": "Failures of each server in a day",
    "switch-failures": "Failures of each switch in a day",
    "link-failures": "Failures of each link in a day",
    "slow": "Share of the time that a server is slow",
}


class Level(NamedTuple):
    """One value of a setting."""

    text: str
    number: float | None = None
    default: bool = False


@dataclass(frozen=True)
class Axis:
    """A setting with the values that an experiment gives it, from the lowest to the highest."""

    name: str
    numbers: Mapping[str, float | None]
    """By each value's text."""
    focus: str
    """The value at which tables and distributions are taken."""

    @classmethod
    def of(cls, name: str, levels: Iterable[Level]) -> "Axis":
        ordered = sorted(
            levels, key=lambda v: (not v.default and v.number is None, v.number or 0, natural_order(v.text))
        )
        return cls(name, {level.text: level.number for level in ordered}, ordered[-1].text)

    def focused(self, text: str) -> "Axis | None":
        """None if it has no such value."""
        number = _option(text).number
        same = (k for k, n in self.numbers.items() if _plain(k) == _plain(text) or n == number is not None)
        return next((replace(self, focus=level) for level in same), None)

    @property
    def levels(self) -> list[str]:
        return list(self.numbers)

    @property
    def numeric(self) -> bool:
        return None not in self.numbers.values()

    @property
    def word(self) -> str:
        return "µ" if self.name == "mu" else self.name.removeprefix(OPTION)

    @property
    def label(self) -> str:
        return _LABELS.get(self.name, self.name.capitalize())

    def positions(self) -> list[float]:
        """Where its values are drawn."""
        scale = 100 if self.name == "mu" else 1
        return [scale * (n or 0) if self.numeric else at for at, n in enumerate(self.numbers.values())]

    def tick(self, level: str) -> str:
        return f"{100 * float(level):g}" if self.name == "mu" else level

    def at(self, level: str) -> str:
        """Such as "µ = 50 %"."""
        return f"{self.word} = {self.tick(level)}" + " %" * (self.name == "mu")


def settings_of(result: Result) -> dict[str, Level]:
    """All that an experiment's runs share or are drawn against, by the names of the flags."""
    config, synthetic = result.config, result.summary["synthetic"]
    files = " and ".join(path.name for path in config.trace)
    if synthetic:
        built_in = "training" if config.workload == "training" else "synthetic"
        files = f"the synthetic workload {files}" if files else f"the built-in {built_in} workload"
    settings = {"topology": Level(Path(config.topology).name), "workload": Level(files)}
    used = config.model_dump(exclude={"topology", "trace", "workload", *_NOT_SETTINGS})
    used["load"] = result.summary.get("load", config.load)
    for name, value in used.items():
        default = value == SimConfig.model_fields[name].default
        settings[name.replace("_", "-")] = _level(name, value)._replace(default=default)
    return settings | {OPTION + name: _option(value) for name, value in config.options.items()}


def _level(name: str, value: Any) -> Level:
    if isinstance(value, bool):
        return Level(str(value).lower())
    if isinstance(value, int | float):
        return Level(_time(value) if name in _TIMES else f"{value:.10g}", value)
    if not value:
        return Level("default" if value is None else "none")
    if name == "bandwidth":
        return Level(format_bandwidth(bits := parse_bandwidth(value)), bits)
    if name in _QUANTITIES:
        return Level(value, _QUANTITIES[name](value))
    if isinstance(value, Mapping):
        return Level(", ".join(key + f"={weight}" * (weight != 1) for key, weight in value.items()))
    return Level(", ".join(Path(each).name for each in (value if isinstance(value, tuple) else [value])))


def _option(value: object) -> Level:
    with suppress(ValueError):
        if isfinite(number := float(str(value))):
            return Level(f"{number:.10g}", number)
    return Level(str(value))


def _plain(text: str) -> str:
    return "".join(text.lower().split())


def _time(seconds: float) -> str:
    unit, length = next(
        ((u, n) for u, n in (("h", 3600), ("min", 60)) if seconds % n == 0 < seconds), ("s", 1)
    )
    return f"{seconds / length:.10g} {unit}"
