"""What happened between two scenes, in sentences."""

from collections.abc import Iterator

from hire.common.types import Json
from hire.common.words import listed
from hire.controlplane.view.scene import Scene
from hire.scheduler.live.explanation import change_in_place
from hire.scheduler.model.jobs import SERVER

_CONDITIONS = {
    "waiting": ("trouble", "waits"),
    "set aside": ("trouble", "is set aside: the policy failed on it"),
    "rejected": ("trouble", "is rejected"),
    "degraded": ("trouble", "runs on, degraded"),
    "unavailable": ("trouble", "is unavailable"),
    "failed": ("trouble", "has failed"),
    "succeeded": ("departure", "has succeeded"),
    "expired": ("departure", "has expired"),
    "live": ("arrival", "is live"),
    "placed": ("arrival", "is placed"),
    "running": ("arrival", "runs"),
}
"""The conditions that are worth an event: its kind, and its words."""
_ENDED = ("failed", "succeeded", "expired")


def _event(kind: str, text: str, **more: object) -> Json:
    return {"kind": kind, "text": text, **more}


def _machines(composite: Json) -> list[str]:
    return list(dict.fromkeys([*composite["switches"], *composite["servers"]]))


def _flavor(composite: Json) -> str:
    return "servers" if composite["implementation"] == SERVER else str(composite["implementation"])


class Narrator:
    """Follows the scenes of one run. It remembers where a composite last ran, since a move has a gap."""

    def __init__(self, tasks_stay: bool = True) -> None:
        self._tasks_stay = tasks_stay
        """In a simulated run they start and end one by one, so that other servers are no sign of a move."""
        self._last_ran: dict[str, dict[str, Json]] = {}

    def events(self, before: Scene, after: Scene) -> list[Json]:
        """Faults come first, and then what they did."""
        events = [*_machine_events(before, after), *_link_events(before, after)]
        earlier, hidden = before.get("requests", {}), {*before.get("hidden", ()), *after.get("hidden", ())}
        for name, request in after["requests"].items():
            if request != earlier.get(name) and name not in hidden:
                events += self._request_events(earlier.get(name), request)
        for name in (name for name in earlier if name not in after["requests"]):
            self._last_ran.pop(name, None)
            if earlier[name]["condition"] not in _ENDED and name not in hidden:
                events.append(_event("departure", f"{name} has left", request=name))
        return events

    def _request_events(self, before: Json | None, after: Json) -> Iterator[Json]:
        name = after["name"]
        last_ran = self._last_ran.setdefault(name, {})
        decided = [move for move in after.get("moves", ()) if move not in (before or {}).get("moves", ())]
        yield from (event | {"request": name} for event in _policys_moves(before, after))
        for part, composite in after["composites"].items():
            subject, was = f"{name}/{part}", before["composites"].get(part, {}) if before else {}
            if _machines(composite):
                # Any other change of place is the work of a fault.
                unasked = part in last_ran and not any(part == each["composite"] for each in decided)
                if unasked and (move := _move(subject, last_ran[part], composite, self._tasks_stay)):
                    yield move | {"request": name}
                last_ran[part] = composite
            if before and composite.get("state_lost") and not was.get("state_lost"):
                yield _event("fault", f"{subject} lost its data", request=name)
            for old, new in zip(was.get("containers", ()), composite.get("containers", ()), strict=False):
                if new["restarts"] > old["restarts"]:
                    text = f"{subject}[{new['rank']}] {new['last_exit']}, and was started again"
                    yield _event("trouble", text, request=name)
        if after["condition"] in _ENDED:
            last_ran.clear()
        if after["condition"] in _CONDITIONS and (not before or before["condition"] != after["condition"]):
            kind, words = _CONDITIONS[after["condition"]]
            if kind == "arrival" and before and before["condition"] == "moving":
                return
            if kind == "arrival":
                words += " again" if before and before.get("live_at") else _flavors(after)
            elif after["condition"] in ("waiting", "rejected", "failed") and after.get("reason"):
                words += f": {_cause(after)}"
            yield _event(kind, f"{name} {words}", request=name)


def _cause(request: Json) -> str:
    """Its reason, in a composite's own words if that has any."""
    composite = request["composites"].get(request["reason"].partition(": ")[0], {})
    return " ".join(composite.get("now", ())).removesuffix(".") or str(request["reason"])


def _flavors(request: Json) -> str:
    phrases = [
        f"{name} fell back to servers" if each["fell_back_from"] else f"{name} as {each['implementation']}"
        for name, each in request["composites"].items()
        if each["fell_back_from"] or each["switches"]
    ]
    return f": {listed(phrases, 3)}" if phrases else ""


def _move(subject: str, before: Json, after: Json, tasks_stay: bool) -> Json | None:
    old, new = (_machines(each) if tasks_stay else each["switches"] for each in (before, after))
    left, came = [each for each in old if each not in new], [each for each in new if each not in old]
    if _flavor(before) != _flavor(after):
        left, came = (each["switches"] or _machines(each) for each in (before, after))
        text = f"moves from {_flavor(before)} on {listed(left, 3)} to {_flavor(after)} on {listed(came, 3)}"
    elif (left or came) if tasks_stay else (left and came):
        text = "moves" + f" from {listed(left, 3)}" * bool(left) + f" to {listed(came or new, 3)}"
    else:
        return None
    return _event("move", f"{subject} {text}", sources=left, targets=came or new)


def _policys_moves(before: Json | None, after: Json) -> Iterator[Json]:
    """The beginning and the end of each move that the policy decided."""
    known = {(move["at"], move["composite"]): move for move in (before or {}).get("moves", ())}
    for move in after.get("moves", ()) if before else ():
        subject, was = f"{after['name']}/{move['composite']}", known.get((move["at"], move["composite"]))
        if not was:
            event = _move(subject, move["from"], move["to"], True) or _event(
                "move", f"{subject} moves {change_in_place(move)}"
            )
            yield event | {"text": f"{event['text']}, because {move['reason']}"}
        if move != was and move["error"]:
            yield _event("trouble", f"The move of {subject} failed: {move['error']}")
        elif move != was and move["pause_ms"] is not None:
            yield _event("arrival", f"{subject} goes on, after a pause of {move['pause_ms']:,} ms")


def _machine_events(before: Scene, after: Scene) -> Iterator[Json]:
    for section in ("switches", "servers"):
        old, new = before.get(section, {}), after[section]
        for name in {**old, **new}:
            was, now = (each.get(name, {}).get("state", "up") for each in (old, new))
            if was == now:
                continue
            held = [
                f"{request['name']}/{part}"
                for request in before.get("requests", {}).values()
                for part, composite in request["composites"].items()
                if name in composite["switches"] or name in composite["servers"]
            ]
            if now == "up":
                yield _event("repair", f"{name} is in use again", machine=name)
            else:
                behind = new[name].get("behind")
                now_is = f"cut off, since {behind} is down" if behind else now
                text = f"{name} is {now_is}" + f"; it held {listed(held, 3)}" * bool(held)
                yield _event("fault" if now == "down" else "trouble", text, machine=name)


def _link_events(before: Scene, after: Scene) -> Iterator[Json]:
    """The links of a switch that died or came back go without saying."""
    old, new = before.get("links", {}), after["links"]
    for key, (a, b) in {**old, **new}.items():
        states = [
            scene.get("switches", {}).get(end, {}).get("state") for scene in (before, after) for end in (a, b)
        ]
        if (key in old) != (key in new) and "down" not in states:
            kind, words = ("fault", "is cut") if key in new else ("repair", "works again")
            yield _event(kind, f"The link between {a} and {b} {words}")
