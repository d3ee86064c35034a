"""A live run as lines of JSON, and its replay. The live layer has no other input, so the two must agree."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from hire.common.errors import InputError
from hire.scheduler.framework.policy import Policy, load_policy
from hire.scheduler.live.scheduler import Bans, LiveScheduler, RequestState, Round, Veto
from hire.scheduler.requests.compstore import CompStore, extend
from hire.scheduler.requests.expansion import Assignment
from hire.scheduler.requests.parsing import Implementation, Request, parse_request
from hire.topologies.graph import Topology
from hire.topologies.loader import as_document, build

RECORDING_VERSION = 1


def _line(call: str, **fields: object) -> str:
    return json.dumps({"call": call, **fields}) + "\n"


def _plain(assignments: Mapping[str, Assignment]) -> Any:
    return json.loads(json.dumps({name: asdict(placed) for name, placed in assignments.items()}))


def _outcome(done: Round) -> dict[str, Any]:
    return {ticket.request.name: _plain(ticket.assignments) for ticket in done.completed}


def opening_line(topology: Topology, compstore: CompStore, policy: str) -> str:
    """Each start of a controller writes one."""
    cluster = {"topology": as_document(topology), "compstore": compstore.documents, "policy": policy}
    return _line("start", version=RECORDING_VERSION, **cluster)


class RecordingScheduler(LiveScheduler):
    def __init__(
        self,
        topology: Topology,
        compstore: CompStore,
        policy: Policy,
        veto: Veto,
        write: Callable[[str], object],
    ) -> None:
        super().__init__(topology, compstore, policy, veto)
        self._write = write

    def submit(self, request: Request, now: int) -> RequestState:
        vetoes = {
            f"{name}/{option.name}": self._veto(option)
            for name, composite in request.composites.items()
            for option in composite.implementations.values()
        }
        self._write(_line("submit", now=now, request=request.document, vetoes=vetoes))
        return super().submit(request, now)

    def restore(self, request: Request, assignments: Mapping[str, Assignment], now: int) -> RequestState:
        ticket = super().restore(request, assignments, now)
        self._write(_line("restore", now=now, name=request.name, assignments=_plain(assignments)))
        return ticket

    def cancel(self, name: str, now: int) -> None:
        self._write(_line("cancel", now=now, name=name))
        super().cancel(name, now)

    def replace(self, name: str, composites: Collection[str], now: int, bans: Bans) -> None:
        self._write(
            _line("replace", now=now, name=name, composites=list(composites), bans=list(bans.items()))
        )
        super().replace(name, composites, now, bans)

    def close(self, switches: Collection[int], servers: Collection[int], now: int) -> None:
        self._write(_line("close", now=now, switches=sorted(switches), servers=sorted(servers)))
        super().close(switches, servers, now)

    def round(self, now: int) -> Round:
        done = super().round(now)
        self._write(_line("round", now=now, placed=_outcome(done)))
        return done


class Replay(NamedTuple):
    scheduler: LiveScheduler
    rounds: int
    placements: int
    differences: list[dict[str, Any]]


class _Replayer:
    def __init__(self, opening: Mapping[str, Any], policy: str | None) -> None:
        if opening["version"] > RECORDING_VERSION:
            raise InputError(f"format {opening['version']} is newer than this HIRE reads")
        self._compstore = CompStore()
        for added in opening["compstore"]:
            self._compstore = extend(self._compstore, added)
        topology = build(opening["topology"], self._compstore.services, {})
        self._vetoes: dict[str, list[tuple[Implementation, str]]] = {}
        self.scheduler = LiveScheduler(
            topology, self._compstore, load_policy(policy or opening["policy"]), self._veto
        )

    def _veto(self, option: Implementation) -> str | None:
        return next((cause for vetoed, cause in self._vetoes.get(option.name, ()) if vetoed == option), None)

    def call(self, event: Mapping[str, Any]) -> None:
        scheduler, now = self.scheduler, event["now"]
        match event["call"]:
            case "submit":
                request = parse_request(event["request"], self._compstore)
                for path, cause in event["vetoes"].items():
                    composite, name = path.split("/")
                    if cause and not self._veto(
                        option := request.composites[composite].implementations[name]
                    ):
                        self._vetoes.setdefault(name, []).append((option, cause))
                scheduler.submit(request, now)
            case "restore":
                assignments = {
                    name: Assignment(a["implementation"], tuple(a["switches"]), tuple(a["servers"]))
                    for name, a in event["assignments"].items()
                }
                scheduler.restore(scheduler.tickets[event["name"]].request, assignments, now)
            case "cancel":
                scheduler.cancel(event["name"], now)
            case "replace":
                scheduler.replace(event["name"], event["composites"], now, dict(event["bans"]))
            case "close":
                scheduler.close(event["switches"], event["servers"], now)
            case other:
                raise KeyError(other)


def replay(lines: Iterable[str], policy: str | None = None) -> Replay:
    """Makes the recorded calls again, and compares what each round completed."""
    replayer, rounds, placements, differences = None, 0, 0, []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            event = json.loads(line)
            if event["call"] == "start":
                replayer = _Replayer(event, policy)
            elif replayer is None:
                raise KeyError("start")
            elif event["call"] == "round":
                again = _outcome(replayer.scheduler.round(event["now"]))
                rounds, placements = rounds + 1, placements + len(event["placed"])
                if again != event["placed"]:
                    differences.append({"line": number, "recorded": event["placed"], "replayed": again})
            else:
                replayer.call(event)
        except InputError as error:
            raise InputError(f"line {number}: {error}") from None
        except (KeyError, TypeError, ValueError):
            raise InputError(f"line {number} is not a line of a recording by `hire up --record`") from None
    if replayer is None:
        raise InputError("the file is empty")
    return Replay(replayer.scheduler, rounds, placements, differences)
