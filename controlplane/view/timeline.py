"""A run as a list of moments. Each has its events, the load, and what changed in the scene since the last."""

from hire.common.types import Json
from hire.controlplane.view.events import Narrator
from hire.controlplane.view.scene import Scene

EVENTS_OF_A_MOMENT = 40
LOAD_EVERY_MS = 5000
"""While there is traffic, a moment is kept this often even if nothing happens."""


def _changes(before: Scene, after: Scene) -> Scene:
    """By section and name: the new value, or None for one that has gone."""
    changes = {}
    for section, new in after.items():
        old = before.get(section, {})
        changed = {name: value for name, value in new.items() if old.get(name) != value}
        if changed := changed | dict.fromkeys(name for name in old if name not in new):
            changes[section] = changed
    return changes


class Timeline:
    """Takes a run's scenes in the order of time."""

    def __init__(self, tasks_stay: bool = True) -> None:
        self.moments: list[Json] = []
        self._narrator = Narrator(tasks_stay)
        self._kept: Scene = {}
        """As of the last moment."""
        self._latest: Scene = {}

    def observe(self, at: int, scene: Scene, load: Json | None = None, keep: bool = False) -> Json | None:
        """Returns the moment that it became, if it became one."""
        events = [] if scene is self._latest else self._narrator.events(self._latest, scene)
        self._latest, last = scene, self.moments[-1] if self.moments else None
        if last and not events and not keep:
            busy = any(each and (each.get("activity") or each.get("links")) for each in (load, last["load"]))
            if not busy or at - last["at"] < LOAD_EVERY_MS:
                return None
        if (more := len(events) - EVENTS_OF_A_MOMENT) > 0:
            events[EVENTS_OF_A_MOMENT:] = [{"kind": "more", "text": f"and {more:,} more"}]
        number = last["number"] + 1 if last else 0
        moment = self.present(at, load) | {"number": number, "events": events, "first": not last}
        self.moments.append(moment)
        self._kept = scene
        return moment

    def present(self, at: int, load: Json | None) -> Json:
        """The latest scene, as if it were the next moment."""
        return {"at": at, "events": [], "changes": _changes(self._kept, self._latest), "load": load or {}}

    def thin_out(self, most: int) -> None:
        """Drops old moments, first those at which nothing happened. The next one takes over their changes."""
        while len(self.moments) > most:
            older = self.moments[: most * 3 // 4]
            position = next((i for i, moment in enumerate(older) if not moment["events"]), 0)
            dropped, heir = self.moments.pop(position), self.moments[position]
            heir["first"] |= dropped["first"]
            for section, changed in dropped["changes"].items():
                merged = changed | heir["changes"].get(section, {})
                heir["changes"][section] = {
                    n: v for n, v in merged.items() if v is not None or not heir["first"]
                }
