"""Profiles as text."""

import json
import platform
import re
from pathlib import Path
from typing import Any

import yaml

from hire.profiler.stressors import cores
from hire.scheduler.profiles.profile import Profile


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(cores())} cores of {model[1] if model else platform.machine()}"


def as_data(profile: Profile) -> dict[str, Any]:
    return {"version": profile.version} | profile.model_dump(
        mode="json", by_alias=True, exclude_defaults=True
    )


def as_text(data: object, as_json: bool = False) -> str:
    if as_json:
        return json.dumps(data, indent=1) + "\n"
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=110, allow_unicode=True)
