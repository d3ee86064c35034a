"""A live run as lines of JSON, and its replay. The live layer has no other input, so the two must agree."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from hire.common.errors import InputError
from hire.scheduler.framework.loading import PolicyChoice, load_policy, policy_file, policy_name
from hire.scheduler.framework.policy import Policy
from hire.scheduler.live.isolation import OverrunError, Step, Steps, run_inline
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.live.screening import Bans, RunFilter, Screening
from hire.scheduler.live.state import MoveRecord, RequestState, RoundOutcome
from hire.scheduler.model.decisions import Decisions
from hire.scheduler.model.feasibility import OverdrawnError
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.model.memory import SramUse
from hire.scheduler.requests.compstore import CompStore, extend
from hire.scheduler.requests.expansion import Assignment
from hire.scheduler.requests.parsing import Implementation, Request, parse_request
from hire.topologies.graph import Topology
from hire.topologies.loader import as_document, build

RECORDING_VERSION = 2
"""Since version 2 a start has the policy's `options`."""
EVOLVING = ("hire-plus", "flow-time")
"""Our own policies, which decide differently from one version to the next. The published ones never do."""
VIEW = "view"
"""The `call` of a line that holds what the live page showed. It is no call, and a replay skips it."""


def _line(call: str, **fields: object) -> str:
    return json.dumps({"call": call, **fields}, default=str) + "\n"


def _plain(assignments: Mapping[str, Assignment]) -> Any:
    return {name: placed.as_json() for name, placed in assignments.items()}


def _outcome(done: RoundOutcome) -> dict[str, Any]:
    return {state.request.name: _plain(state.assignments) for state in done.completed}


def _moves(done: RoundOutcome) -> list[dict[str, Any]]:
    return [
        {
            "name": state.request.name,
            "composite": move.composite,
            "to": move.target.as_json(),
            "reason": move.reason,
        }
        for state, move in done.moved
    ]


def _fingerprint(policy: str) -> str | None:
    """Of the source of a policy's file, or of one of our own policies."""
    if found := policy_file(policy):
        files = [found[0]] if found[0].is_file() else []
    elif policy in EVOLVING:
        scheduler = Path(__file__).parents[1]
        files = [
            *sorted(scheduler.glob("plugins/*.py")),
            scheduler / f"policies/{policy.replace('-', '_')}.py",
        ]
    else:
        return None
    return hashlib.sha256(b"".join(file.read_bytes().replace(b"\r", b"") for file in files)).hexdigest()[:16]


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
    name = policy_name(policy.spec, Path())
    cluster = {"topology": as_document(topology), "compstore": compstore.documents, "policy": name}
    return _line(
        "start", version=RECORDING_VERSION, **cluster, options=policy.options or {}, source=_fingerprint(name)
    )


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

    def pin(self, name: str, composites: Collection[str], now: int) -> None:
        self._write(_line("pin", now=now, name=name, composites=sorted(composites)))
        super().pin(name, composites, now)

    def measure_links(self, loads: Mapping[int, float], broken: Collection[int], now: int) -> None:
        """Only a change is written."""
        before = self.cluster.link_loads.tolist(), self.cluster.broken_links
        super().measure_links(loads, broken, now)
        if before != (self.cluster.link_loads.tolist(), self.cluster.broken_links):
            self._write(_line("links", now=now, loads=list(loads.items()), broken=sorted(broken)))

    def measure_sram(self, name: str, composite: str, use: SramUse, now: int) -> None:
        self._write(_line("sram", now=now, name=name, composite=composite, use=use._asdict()))
        super().measure_sram(name, composite, use, now)

    def round_steps(self, now: int) -> Steps[RoundOutcome]:
        """A request that arrives during the round is no part of it, and so is written after it."""
        arrivals: list[str] = []
        overruns: dict[str, str] = {}
        write, self._write = self._write, arrivals.append
        try:
            done = yield from _with_overruns(super().round_steps(now), overruns)
        finally:
            self._write = write
        optional = {"moved": _moves(done), "overruns": overruns}
        write(_line("round", now=now, placed=_outcome(done), **{k: v for k, v in optional.items() if v}))
        for line in arrivals:
            write(line)
        return done


class Replay(NamedTuple):
    """How a recording played again."""

    scheduler: LiveScheduler
    rounds: int
    placements: int
    differences: list[dict[str, Any]]
    moves: int
    changed_policies: list[str]
    """Those whose source is no longer what was recorded."""
    unchecked_rounds: int
    """Rounds of an earlier version of one of our policies. They are taken as recorded."""


class _Absent:
    """Stands for a policy that no longer exists."""

    def round(self, cluster: object, pending: object, now: int) -> Decisions:
        return Decisions()


def _setting(opening: Mapping[str, Any]) -> tuple[CompStore, Topology]:
    if opening["version"] > RECORDING_VERSION:
        raise InputError(f"format {opening['version']} is newer than this HIRE reads")
    compstore = reduce(extend, opening["compstore"], CompStore())
    return compstore, build(opening["topology"], compstore.services, {})


def recorded_cluster(opening: Mapping[str, Any]) -> Cluster:
    """The empty ledger that a `start` line describes."""
    compstore, topology = _setting(opening)
    return compstore.cluster(topology)


class _Replayer:
    def __init__(self, opening: Mapping[str, Any]) -> None:
        self._compstore, topology = _setting(opening)
        self._obstacles: dict[str, list[tuple[Implementation, str]]] = {}
        options = opening["options"] if opening["version"] > 1 else {}
        name, source = policy_name(opening["policy"]), opening.get("source")
        self.changed = bool(source or name in EVOLVING) and source != _fingerprint(name)
        self.follows = self.changed and name in EVOLVING
        policy = _Absent() if self.follows else load_policy(opening["policy"], options)
        self.scheduler = LiveScheduler(topology, self._compstore, policy, self._cannot_run)

    def _cannot_run(self, option: Implementation) -> str | None:
        return next((cause for known, cause in self._obstacles.get(option.name, ()) if known == option), None)

    def round(self, event: Mapping[str, Any]) -> dict[str, Any] | None:
        """How it now differs from the recording, if it does."""
        done = run_inline(_with_overruns(self.scheduler.round_steps(event["now"]), event.get("overruns", {})))
        for recorded, replayed in ((event["placed"], _outcome(done)), (event.get("moved", []), _moves(done))):
            if recorded != replayed:
                return {"recorded": recorded, "replayed": replayed}
        return None

    def follow(self, event: Mapping[str, Any]) -> None:
        """Does what a round recorded, and asks no policy."""
        scheduler, now, arriving = self.scheduler, event["now"], []
        for move in event.get("moved", ()):
            state, name = scheduler.requests[move["name"]], move["composite"]
            target = Assignment.from_json(move["to"])
            state.moves.append(MoveRecord(now, name, state.assignments[name], target, move["reason"]))
            scheduler.replace(move["name"], [name], now, {})
            arriving.append((state, {name: target}))
        for name, placed in event["placed"].items():
            state = scheduler.requests[name]
            arriving.append(
                (state, {c: Assignment.from_json(a) for c, a in placed.items() if c not in state.held})
            )
        for state, assignments in arriving:
            scheduler.restore(state.request, assignments, now)
        for state in scheduler.requests.values():
            if state.phase == "pending":
                state.reason = "the recorded policy had not placed it"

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
            case "pin":
                scheduler.pin(event["name"], event["composites"], now)
            case "sram":
                scheduler.measure_sram(event["name"], event["composite"], SramUse(**event["use"]), now)
            case "links":
                scheduler.measure_links(dict(event["loads"]), event["broken"], now)
            case other:
                raise KeyError(other)


def replay(lines: Iterable[str], watch: Callable[[LiveScheduler, int], object] | None = None) -> Replay:
    """Makes the recorded calls again, and compares what each round completed. `watch` follows each call."""
    replayer, rounds, placements, differences = None, 0, 0, []
    moves, changed, unchecked = 0, dict[str, None](), 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            event = json.loads(line)
            if event["call"] == "start":
                replayer = _Replayer(event)
                if replayer.changed:
                    changed[event["policy"]] = None
            elif replayer is None:
                raise KeyError("start")
            elif event["call"] == "round":
                rounds, placements = rounds + 1, placements + len(event["placed"])
                moves += len(event.get("moved", ()))
                if replayer.follows:
                    replayer.follow(event)
                    unchecked += 1
                elif difference := replayer.round(event):
                    differences.append({"line": number, **difference})
            elif event["call"] != VIEW:
                replayer.call(event)
            if watch and event["call"] not in ("start", VIEW):
                watch(replayer.scheduler, event["now"])
        except InputError as error:
            raise InputError(f"line {number}: {error}") from None
        except (LookupError, TypeError, ValueError, AttributeError, OverdrawnError):
            raise InputError(f"line {number} is not a line of a recording by `hire up --record`") from None
    if replayer is None:
        raise InputError("the file is empty")
    return Replay(replayer.scheduler, rounds, placements, differences, moves, list(changed), unchecked)
