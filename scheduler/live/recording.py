"""A live run as lines of JSON, and its replay. The live layer has no other input, so the two must agree."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hire.common.errors import InputError
from hire.scheduler.framework.loading import PolicyChoice, load_policy, policy_name
from hire.scheduler.framework.policy import Policy
from hire.scheduler.live.isolation import OverrunError, Step, Steps, run_inline
from hire.scheduler.live.scheduler import LiveScheduler, RequestState, RoundOutcome
from hire.scheduler.live.screening import Bans, RunFilter, Screening
from hire.scheduler.requests.compstore import CompStore, extend
from hire.scheduler.requests.expansion import Assignment
from hire.scheduler.requests.parsing import Implementation, Request, parse_request
from hire.topologies.graph import Topology
from hire.topologies.loader import as_document, build

RECORDING_VERSION = 2
"""Since version 2 a start has the policy's `options`, and `flow-time` prices interference."""
VIEW = "view"
"""The `call` of a line that holds what the live page showed. It is no call, and a replay skips it."""


def _line(call: str, **fields: object) -> str:
    return json.dumps({"call": call, **fields}, default=str) + "\n"


def _plain(assignments: Mapping[str, Assignment]) -> Any:
    return {name: placed.as_json() for name, placed in assignments.items()}


def _outcome(done: RoundOutcome) -> dict[str, Any]:
    return {state.request.name: _plain(state.assignments) for state in done.completed}


def _with_overruns(steps: Steps[RoundOutcome], overruns: dict[str, str]) -> Steps[RoundOutcome]:
    """The same round, but for the steps that `overruns` names by position, which fail without being run.

    Steps that overrun now are added to it. A replay meets every other failure again by itself.
    """
    resume: Callable[[], Step] = partial(steps.send, None)
    position = 0
    while True:
        try:
            step = resume()
        except StopIteration as end:
            outcome: RoundOutcome = end.value
            return outcome
        try:
            if str(position) in overruns:
                raise OverrunError(overruns[str(position)])
            resume = partial(steps.send, (yield step))
        except Exception as error:
            if isinstance(error, OverrunError):
                overruns[str(position)] = str(error)
            resume = partial(steps.throw, error)
        position += 1


def opening_line(topology: Topology, compstore: CompStore, policy: PolicyChoice) -> str:
    """Each start of a controller writes one."""
    cluster = {
        "topology": as_document(topology),
        "compstore": compstore.documents,
        "policy": policy_name(policy.spec, Path()),
    }
    return _line("start", version=RECORDING_VERSION, **cluster, options=policy.options or {})


class RecordingScheduler(LiveScheduler):
    """A live scheduler that writes a line for each call."""

    def __init__(
        self,
        topology: Topology,
        compstore: CompStore,
        policy: Policy,
        cannot_run: RunFilter,
        write: Callable[[str], object],
    ) -> None:
        super().__init__(topology, compstore, policy, cannot_run)
        self._write = write

    def submit(self, request: Request, now: int, screening: Screening | None = None) -> RequestState:
        obstacles = {
            f"{name}/{option.name}": self._cannot_run(option)
            for name, composite in request.composites.items()
            for option in composite.implementations.values()
        }
        self._write(_line("submit", now=now, request=request.document, vetoes=obstacles))
        return super().submit(request, now, screening)

    def restore(self, request: Request, assignments: Mapping[str, Assignment], now: int) -> RequestState:
        state = super().restore(request, assignments, now)
        self._write(_line("restore", now=now, name=request.name, assignments=_plain(assignments)))
        return state

    def cancel(self, name: str, now: int) -> None:
        self._write(_line("cancel", now=now, name=name))
        super().cancel(name, now)

    def replace(
        self, name: str, composites: Collection[str], now: int, bans: Bans, screening: Screening | None = None
    ) -> None:
        self._write(
            _line("replace", now=now, name=name, composites=list(composites), bans=list(bans.items()))
        )
        super().replace(name, composites, now, bans, screening)

    def cordon(self, switches: Collection[int], servers: Collection[int], now: int) -> None:
        self._write(_line("close", now=now, switches=sorted(switches), servers=sorted(servers)))
        super().cordon(switches, servers, now)

    def measure_links(self, loads: Mapping[int, float], broken: Collection[int], now: int) -> None:
        """Only a change is written."""
        before = self.cluster.link_loads.tolist(), self.cluster.broken_links
        super().measure_links(loads, broken, now)
        if before != (self.cluster.link_loads.tolist(), self.cluster.broken_links):
            self._write(_line("links", now=now, loads=list(loads.items()), broken=sorted(broken)))

    def round_steps(self, now: int) -> Steps[RoundOutcome]:
        """A request that arrives during the round is no part of it, and so is written after it."""
        arrivals: list[str] = []
        overruns: dict[str, str] = {}
        write, self._write = self._write, arrivals.append
        try:
            done = yield from _with_overruns(super().round_steps(now), overruns)
        finally:
            self._write = write
        write(_line("round", now=now, placed=_outcome(done), **({"overruns": overruns} if overruns else {})))
        for line in arrivals:
            write(line)
        return done


class Replay(NamedTuple):
    """How a recording played again."""

    scheduler: LiveScheduler
    rounds: int
    placements: int
    differences: list[dict[str, Any]]


class _Replayer:
    def __init__(self, opening: Mapping[str, Any]) -> None:
        if opening["version"] > RECORDING_VERSION:
            raise InputError(f"format {opening['version']} is newer than this HIRE reads")
        self._compstore = CompStore()
        for added in opening["compstore"]:
            self._compstore = extend(self._compstore, added)
        topology = build(opening["topology"], self._compstore.services, {})
        self._obstacles: dict[str, list[tuple[Implementation, str]]] = {}
        options = opening["options"] if opening["version"] > 1 else {}
        if opening["version"] == 1 and opening["policy"].lower() == "flow-time":
            options = {"interference": False}
        policy = load_policy(opening["policy"], options)
        self.scheduler = LiveScheduler(topology, self._compstore, policy, self._cannot_run)

    def _cannot_run(self, option: Implementation) -> str | None:
        return next((cause for known, cause in self._obstacles.get(option.name, ()) if known == option), None)

    def call(self, event: Mapping[str, Any]) -> None:
        scheduler, now = self.scheduler, event["now"]
        match event["call"]:
            case "submit":
                request = parse_request(event["request"], self._compstore)
                for path, cause in event["vetoes"].items():
                    composite, name = path.split("/")
                    if cause and not self._cannot_run(
                        option := request.composites[composite].implementations[name]
                    ):
                        self._obstacles.setdefault(name, []).append((option, cause))
                scheduler.submit(request, now)
            case "restore":
                assignments = {name: Assignment.from_json(a) for name, a in event["assignments"].items()}
                scheduler.restore(scheduler.requests[event["name"]].request, assignments, now)
            case "cancel":
                scheduler.cancel(event["name"], now)
            case "replace":
                scheduler.replace(event["name"], event["composites"], now, dict(event["bans"]))
            case "close":
                scheduler.cordon(event["switches"], event["servers"], now)
            case "links":
                scheduler.measure_links(dict(event["loads"]), event["broken"], now)
            case other:
                raise KeyError(other)


def replay(lines: Iterable[str], watch: Callable[[LiveScheduler, int], object] | None = None) -> Replay:
    """Makes the recorded calls again, and compares what each round completed. `watch` follows each call."""
    replayer, rounds, placements, differences = None, 0, 0, []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            event = json.loads(line)
            if event["call"] == "start":
                replayer = _Replayer(event)
            elif replayer is None:
                raise KeyError("start")
            elif event["call"] == "round":
                steps = replayer.scheduler.round_steps(event["now"])
                again = _outcome(run_inline(_with_overruns(steps, event.get("overruns", {}))))
                rounds, placements = rounds + 1, placements + len(event["placed"])
                if again != event["placed"]:
                    differences.append({"line": number, "recorded": event["placed"], "replayed": again})
            elif event["call"] != VIEW:
                replayer.call(event)
            if watch and event["call"] not in ("start", VIEW):
                watch(replayer.scheduler, event["now"])
        except InputError as error:
            raise InputError(f"line {number}: {error}") from None
        except (LookupError, TypeError, ValueError):
            raise InputError(f"line {number} is not a line of a recording by `hire up --record`") from None
    if replayer is None:
        raise InputError("the file is empty")
    return Replay(replayer.scheduler, rounds, placements, differences)
