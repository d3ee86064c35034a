"""What `hire profile` reports, as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hire.common.limits import Limits
from hire.profiler.studies import Study
from hire.profiler.surface import least_tried, noise, predict, ranking
from hire.scheduler.profiles.profile import SHARED, Interference, Surface

PRESSURES = (0.25, 0.5, 0.75, 1.0)


def _surface(surface: Surface) -> dict[str, Any]:
    return {
        "source": surface.source,
        "ranking": [rank._asdict() for rank in ranking(surface)],
        "error": surface.error,
        "noise": noise(surface),
        "outcomes": Counter(trial.outcome for trial in surface.trials),
        "runs": [trial.model_dump(mode="json") for trial in surface.trials],
    }


def _interference(interference: Interference) -> dict[str, Any]:
    model = interference.predictor
    slowdowns = {
        name: dict(zip(map(str, PRESSURES), model(np.outer(PRESSURES, alone)).round(3).tolist(), strict=True))
        for name, alone, reach in zip(SHARED, np.eye(len(SHARED)), model.reach, strict=True)
        if reach
    }
    return {
        "source": interference.source,
        "model": "curve" if interference.curve else "learned",
        "errors": interference.errors and interference.errors.model_dump(),
        "exerts": dict(zip(SHARED, interference.exerts.vector.tolist(), strict=True)),
        "slowdown": slowdowns,
    }


def _predictions(surface: Surface | None, points: Sequence[Limits]) -> list[dict[str, Any]]:
    """Performance at each point, except those with a limit that could not be applied here."""
    if surface is None:
        return []
    least = least_tried(surface)
    points = [limits for limits in points if limits.keys() <= surface.uses.keys()]
    return [
        {
            "limits": limits,
            "performance": round(performance, 3),
            "extrapolated": any(amount < least.get(name, 0) for name, amount in limits.items()),
        }
        for limits, performance in zip(points, predict(surface, points).tolist(), strict=True)
    ]


def report(study: Study, points: Sequence[Limits] = ()) -> dict[str, Any]:
    profile = study.profile
    return {
        "name": profile.name,
        "about": profile.about,
        "latency_critical": profile.latency_critical,
        "surface": profile.surface and _surface(profile.surface),
        "predictions": _predictions(profile.surface, points),
        "interference": profile.interference and _interference(profile.interference),
        "not_applied": {name: {"problem": what, "fix": fix} for name, (what, fix) in study.missing.items()},
        "notes": study.notes,
    }
