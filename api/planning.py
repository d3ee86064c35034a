"""Requests in Python, and placing them with no switch involved."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from hire.common.documents import RequestSource, choice
from hire.common.types import Json
from hire.scheduler.defaults import DEFAULT_POLICY
from hire.scheduler.framework.loading import PolicyChoice, PolicySpec
from hire.scheduler.live import report
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.profiles.named import with_profiles_read
from hire.scheduler.requests.compstore import CompStore, load_compstore
from hire.scheduler.requests.parsing import Request, parse_request, read_request
from hire.topologies.graph import SwitchSetup
from hire.topologies.loader import Preset


def _given(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def composite(
    template: str,
    implementations: Mapping[str, Mapping[str, Any] | None] | None = None,
    *,
    workers: int | None = None,
    profile: str | Path | Mapping[str, Any] | None = None,
    traffic: Mapping[str, Any] | None = None,
    movable: bool | None = None,
) -> Json:
    """One part of a request, in the words of a request file."""
    return _given(
        template=template,
        implementations=implementations,
        workers=workers,
        profile=profile,
        traffic=traffic,
        movable=movable,
    )


def request(
    name: str,
    composites: Mapping[str, Mapping[str, Any]],
    connections: Iterable[tuple[str, str]] = (),
    *,
    tenant: str | None = None,
    priority: str | None = None,
    duration: str | float | None = None,
    folder: str | Path | None = None,
    compstore: str | Path | None = None,
    movable: bool | None = None,
) -> Json:
    """The content of a request file, checked against the CompStore."""
    document = _given(
        name=name,
        tenant=tenant,
        priority=priority,
        duration=duration,
        folder=folder and str(folder),
        movable=movable,
    )
    document |= {"composites": dict(composites), "connections": list(connections)}
    whole: Json = with_profiles_read(document, Path())
    parse_request(whole, load_compstore(compstore))
    return whole


def _resolved(source: RequestSource, compstore: CompStore) -> Request:
    if isinstance(source, Mapping):
        return parse_request(with_profiles_read(source, Path()), compstore)
    return read_request(source, compstore)


def planned(
    requests: Iterable[RequestSource],
    topology: str | Path,
    compstore: str | Path | None,
    policy: PolicyChoice,
    switches: str,
    seed: int,
    preset: str | None,
) -> LiveScheduler:
    store = load_compstore(compstore)
    paper = choice("preset", preset, get_args(Preset)) if preset else None
    cluster = store.topology(topology, paper).with_setup(switches, list(store.services), seed)
    scheduler = LiveScheduler(cluster, store, policy.load_live())
    report.settle_in_turn(scheduler, [_resolved(source, store) for source in requests])
    return scheduler


def plan(
    requests: Iterable[RequestSource],
    topology: str | Path = "fat-tree:4",
    *,
    compstore: str | Path | None = None,
    policy: PolicySpec = DEFAULT_POLICY,
    options: Mapping[str, object] | None = None,
    switches: SwitchSetup = "homogeneous",
    seed: int = 0,
    preset: Preset | None = None,
) -> Json:
    """Places requests or request files in order. Returns what `hire plan --json` prints."""
    return report.report(
        planned(requests, topology, compstore, PolicyChoice(policy, options), switches, seed, preset)
    )
