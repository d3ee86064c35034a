"""Finds the results under some directories."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hire.common.errors import InputError
from hire.sim.report.axis import Level, settings_of
from hire.sim.results.store import RUN_FILE, Result, load_result
from hire.sim.sweep.store import Stamp, read_stamp


@dataclass(frozen=True)
class StoredRun:
    """A result that was found on disk."""

    result: Result
    stamp: Stamp | None
    """None for a result of `hire sim`."""
    made_at: float

    @property
    def on_testbed(self) -> bool:
        return "testbed" in self.result.summary

    @cached_property
    def settings(self) -> dict[str, Level]:
        return settings_of(self.result)

    @cached_property
    def figures(self) -> dict[str, Any]:
        return self.result.figures


def find_runs(directories: Sequence[Path]) -> tuple[list[StoredRun], list[str]]:
    """At least one run, and what is wrong with each that could not be read."""
    runs, faults = [], []
    for folder in dict.fromkeys(found for directory in directories for found in _result_folders(directory)):
        try:
            runs.append(_load(folder))
        except InputError as error:
            faults.append(str(error))
    if not runs:
        raise InputError(faults[0])
    return runs, faults


def _result_folders(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise InputError(f"{directory}: {'not a directory' if directory.exists() else 'no such directory'}")
    found = []
    for folder, below, files in os.walk(directory):
        below[:] = [name for name in below if not name.startswith(".")]
        if RUN_FILE in files:
            found.append(Path(folder).resolve())
    if not found:
        raise InputError(f"{directory}: holds no result of hire sweep or hire sim --out")
    return sorted(found)


def _load(folder: Path) -> StoredRun:
    result, stamp = load_result(folder), read_stamp(folder)
    if not isinstance(result.summary, dict) or not {"synthetic", "tasks"} <= result.summary.keys():
        raise InputError(f"{folder / RUN_FILE}: not a result of hire sim")
    return StoredRun(result, stamp, stamp.wanted_at if stamp else (folder / RUN_FILE).stat().st_mtime)
