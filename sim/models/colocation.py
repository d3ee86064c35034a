"""Which program each job runs, and how much its neighbours really slow it.

A policy is given the profile's fitted model. The truth here never calls that model: it comes from the raw
measurements, and each job departs from its profile in a way that no policy is told.
"""

from collections.abc import Iterator, Mapping, Sequence
from random import Random

import numpy as np

from hire.common.types import Floats
from hire.scheduler.model import CPU, Group, Job
from hire.scheduler.profiles.named import checked
from hire.scheduler.profiles.profile import SHARED, Profile, builtin_profiles, load_profile

BUILT_IN = "built-in"
"""Stands for all the built-in profiles."""
SPREAD = 0.3
"""The deviation of the logarithm of a job's true sensitivity, and of each pressure that it exerts."""
DIGITS = 2
"""Of a slowdown. A smaller change is not worth an event."""
REMEMBERED_GROUPS = 100_000
_FAR = 1e3
"""A pressure at which a measurement has no weight."""


def load_profiles(names: Sequence[str]) -> list[Profile]:
    profiles: list[Profile] = []
    for name in names:
        profiles += builtin_profiles().values() if name.lower() == BUILT_IN else [checked(load_profile(name))]
    return profiles


def with_profiles(
    jobs: Iterator[Job], profiles: Sequence[Profile], critical: float, seed: int
) -> Iterator[Job]:
    """High-priority jobs draw a latency-critical profile, and the others a batch one, if there is such.

    A share `critical` of the jobs is first raised to high priority.
    """
    random = Random(f"profiles {seed}")
    kinds = {high: [p for p in profiles if p.latency_critical == high] or profiles for high in (False, True)}
    for job in jobs:
        job.high_priority |= random.random() < critical
        profile = random.choice(kinds[job.high_priority])
        for group in job.groups:
            if not group.on_switches:
                group.profile = profile
        yield job


class TrueSlowdowns:
    """The engine's `Slowdowns`.

    Each measurement says how much slower the program ran for each unit of pressure. A task takes the mean of
    those, weighted by the inverse fourth power of their distance from the pressure that it feels.
    """

    def __init__(
        self, profiles: Sequence[Profile], server_cpu: Sequence[int], seed: int, spread: float = SPREAD
    ) -> None:
        self._server_cpu = server_cpu
        self._largest = max(server_cpu)
        self._seed = seed
        self._spread = spread
        self._programs = {id(profile): program for program, profile in enumerate(profiles)}
        self._natures: dict[Group, bytes] = {}
        """Floats, as bytes for speed: its program, its sensitivity, its pressure on the largest server."""
        most = max(len(profile.observations[1]) for profile in profiles)
        # [program, measurement, SHARED] and [program, measurement]
        self._pressures = np.full((len(profiles), most, len(SHARED)), _FAR)
        self._slopes = np.zeros((len(profiles), most))
        for program, profile in enumerate(profiles):
            pressures, slowdowns = profile.observations
            pressed = pressures.any(axis=1)
            self._pressures[program, : pressed.sum()] = pressures[pressed]
            self._slopes[program, : pressed.sum()] = (slowdowns[pressed] - 1) / pressures[pressed].sum(axis=1)

    def __call__(self, server: int, tasks: Mapping[Group, int]) -> Mapping[Group, float]:
        natures = np.frombuffer(
            b"".join([self._natures.get(group) or self._nature(group) for group in tasks])
        )
        natures = natures.reshape(len(tasks), -1)
        programs, sensitivities, exerted = natures[:, 0].astype(np.int64), natures[:, 1], natures[:, 2:]
        exerted = exerted * (self._largest / self._server_cpu[server])
        pressure = np.fromiter(tasks.values(), np.float64) @ exerted
        # [program, group]
        runs = np.arange(len(self._slopes))[:, None] == programs
        slopes = self._slopes_at(pressure - runs @ exerted / np.maximum(runs.sum(axis=1), 1)[:, None])
        excess = sensitivities * slopes.take(programs) * (pressure.sum() - exerted.sum(axis=1))
        return dict(zip(tasks, (1 + excess.clip(min=0)).round(DIGITS).tolist(), strict=True))

    def _slopes_at(self, felt: Floats) -> Floats:
        """[program], given what its tasks feel [program, SHARED]."""
        apart = self._pressures - felt[:, None]
        weights = 1 / np.square(np.einsum("pms,pms->pm", apart, apart) + 1e-9)
        return np.asarray((weights * self._slopes).sum(axis=1) / weights.sum(axis=1))

    def _nature(self, group: Group) -> bytes:
        """It depends on the seed and the job alone, so every policy meets the same."""
        if len(self._natures) >= REMEMBERED_GROUPS:
            self._natures.clear()
        assert group.profile is not None
        random = Random(f"nature {self._seed} {group.job.name}")
        sensitivity, *factors = (
            random.lognormvariate(-(self._spread**2) / 2, self._spread) for _ in range(1 + len(SHARED))
        )
        pressure = group.profile.exerts * factors * group.demand[CPU] / self._largest
        self._natures[group] = np.array([self._programs[id(group.profile)], sensitivity, *pressure]).tobytes()
        return self._natures[group]
