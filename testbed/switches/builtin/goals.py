"""What a program's tests should reach, and which of it they have."""

import hashlib
import json
from collections.abc import Iterator

from hire.testbed.switches.builtin.outline import Outline, outline, where
from hire.testbed.switches.builtin.program import LoadedProgram
from hire.testbed.switches.builtin.recording import Point
from hire.testbed.switches.coverage import Coverage, Goal


def coverage(program: LoadedProgram, reached: set[Point]) -> Coverage:
    parts = outline(program)
    goals: dict[Goal, bool] = {}
    for goal, met in _goals(parts, reached):
        goals[goal] = goals.get(goal, False) or met  # p4c copies what is used in several places
    digest = hashlib.sha256(json.dumps(program.json).encode()).hexdigest()
    return Coverage(parts.name, digest, goals)


def _goals(parts: Outline, reached: set[Point]) -> Iterator[tuple[Goal, bool]]:
    for name in parts.states:
        yield Goal("parser states", "", f"state {name}"), ("state", name) in reached
    lookups = [point[1:] for point in reached if point[0] == "table"]
    for name in parts.tables:
        yield from _table_goals(
            parts, name, [(hit, action) for table, hit, action in lookups if table == name]
        )
    located = any(branch.where for branch in parts.branches.values())
    for name, (condition, place) in parts.branches.items():
        if place or not located:  # the others are the compiler's own
            inside = "" if place else f" at {name}"
            if isinstance(name, tuple):
                inside = f" in {parts.actions[name[0]]['name']}"
            for outcome in (True, False):
                goal = Goal("branches", place, f"if ({condition}){inside}: {str(outcome).lower()}")
                yield goal, ("branch", name, outcome) in reached


def _table_goals(parts: Outline, name: str, lookups: list[tuple[bool, str]]) -> Iterator[tuple[Goal, bool]]:
    table, ran = parts.tables[name], {action for _, action in lookups}
    place = where(table)
    if parts.is_wrapper(name):
        for action in filter(parts.is_called, table["actions"]):
            yield Goal("actions", place, f"the call of {action}"), action in ran
    elif parts.is_switch(name):
        for number, action in enumerate(table["actions"], 1):
            yield Goal("branches", place, f"{name.removesuffix('_table')}: case {number}"), action in ran
    else:
        for hit in (True, False) if table["key"] else (False,):
            goal = Goal("table hits and misses", place, f"table {name}: {'a hit' if hit else 'a miss'}")
            yield goal, any(outcome == hit for outcome, _ in lookups)
        for action in table["actions"]:
            if action != "NoAction":  # p4c adds it to any table that names no default
                yield Goal("actions", place, f"table {name}: action {action}"), action in ran
