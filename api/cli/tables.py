"""Reports as tables, for people."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from rich import box
from rich.table import Column, Table

from hire.common.types import Json
from hire.common.units import counted, format_bandwidth, format_size
from hire.controlplane.timing import IDLE_BITS_A_SECOND

NAMES_SHOWN = 8
HISTORY_SHOWN = 5
LINKS_SHOWN = 16


def table(*columns: str, rows: Iterable[Sequence[object]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        made.add_column(column, overflow="fold")
    for row in rows:
        made.add_row(*map(str, row))
    return made


def facts(rows: Iterable[tuple[str, str]]) -> Table:
    """Labels and their values, with no heading."""
    made = Table(box=None, show_header=False, pad_edge=False)
    for row in rows:
        made.add_row(*row)
    return made


def numbers(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A column of names, and columns of figures."""
    made = Table(
        headings[0],
        *(Column(h, justify="right") for h in headings[1:]),
        box=None,
        pad_edge=False,
        collapse_padding=True,
    )
    for row in rows:
        made.add_row(*row)
    return made


def _names(names: Sequence[str]) -> str:
    runs = [(name, len(list(repeats))) for name, repeats in groupby(names)]
    shown = " ".join(name if count == 1 else f"{name}*{count}" for name, count in runs[:NAMES_SHOWN])
    return f"{shown} and {len(runs) - NAMES_SHOWN} more" if len(runs) > NAMES_SHOWN else shown


def _state(request: Json) -> str:
    if any(composite.get("unavailable") for composite in request["composites"].values()):
        return "unavailable"
    if request["state"] == "placed" and request.get("live_at") and not request["live"]:
        return "not live"
    return "live" if request.get("live") else str(request["state"])


def ending(request: Json) -> str:
    cause = f": {request['reason']}" if request["reason"] else ""
    return f"{request['name']} {request['state']}{cause}"


def notes(requests: Iterable[Json]) -> Iterator[str]:
    for request in requests:
        if request.get("ended_at"):
            yield ending(request)
        elif request["reason"]:
            yield f"{request['name']} is {request['state']}: {request['reason']}"
        for name, composite in request["composites"].items():
            moves = [move for move in request.get("moves", ()) if move["composite"] == name]
            if composite["reason"] and moves and moves[-1]["to"]["servers"] == composite["servers"]:
                yield f"{request['name']}/{name} was moved to servers, because {moves[-1]['reason']}"
            elif composite["reason"]:
                yield f"{request['name']}/{name} fell back to servers. Back then, {composite['reason']}"
            if missing := composite.get("missing_switches"):
                yield f"{request['name']}/{name} is degraded: it runs on without {_names(missing)}"
            if composite.get("warning"):
                yield f"{request['name']}/{name}: {composite['warning']}"
            if unenforced := composite.get("unenforced"):
                limits, why = " or ".join(unenforced), next(iter(unenforced.values()))
                yield f"{request['name']}/{name} is not held to its {limits}: {why}"
            if composite.get("state_lost"):
                yield f"{request['name']}/{name} lost its data in a failure"
            if crashes := composite.get("crashes"):
                yield f"{request['name']}/{name}: a server task crashed: {crashes['error'].rstrip()}"


def placements(requests: Iterable[Json]) -> Table:
    rows = [
        (
            "" if i else request["name"],
            "" if i else _state(request),
            name,
            composite["implementation"] or "",
            _names(composite["switches"]),
            _names(composite["servers"]),
        )
        for request in requests
        for i, (name, composite) in enumerate(request["composites"].items())
    ]
    return table("Request", "State", "Composite", "Runs as", "Switches", "Servers", rows=rows)


def containers(requests: Iterable[Json]) -> Table:
    """Those that have a command. Neighbouring ranks that fare alike share a row."""
    rows = []
    for request in requests:
        for name, composite in request["composites"].items():
            fate = itemgetter("state", "restarts", "last_exit")
            for (state, restarts, last_exit), run in groupby(composite.get("containers", ()), fate):
                alike = list(run)
                ranks = "-".join(dict.fromkeys(str(each["rank"]) for each in (alike[0], alike[-1])))
                hosts = _names([each["host"] for each in alike if each["host"]])
                rows.append((f"{request['name']}/{name}[{ranks}]", hosts, state, restarts, last_exit or ""))
    return table("Containers", "Hosts", "State", "Restarts", "Last run", rows=rows)


def ledger(switches: Mapping[str, Json]) -> Table:
    """Only the switches that hold something or are out of use. Those that are alike share a row."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, switch in switches.items():
        used, capacity, state = switch["used"], switch["capacity"], switch.get("state", "up")
        if switch["services"] or state != "up":
            row = (
                " ".join([*switch["services"], *([] if state == "up" else [f"({state})"])]),
                f"{used['stages']}/{capacity['stages']} ({switch['shared']['stages']} shared)",
                f"{format_size(used['sram_bytes'])}/{format_size(capacity['sram_bytes'])}",
                f"{used['recirculation']:g}/{capacity['recirculation']:g}%",
            )
            alike.setdefault(row, []).append(name)
    rows = [(_names(names), *row) for row, names in alike.items()]
    return table("Switches", "Services", "Stages", "SRAM", "Recirc.", rows=rows)


def usage(requests: Iterable[Json]) -> Table:
    """Each instance, summed over its switches."""
    rows = []
    for request in requests:
        for name, composite in request["composites"].items():
            if on := list(composite.get("usage", {}).values()):
                total = {key: sum(each[key] for each in on) for key in on[0] if key != "packets"}
                rows.append(
                    (
                        f"{request['name']}/{name}",
                        f"{total['records_used']:,}/{total['records_reserved']:,}",
                        f"{total['recirculation_pps_reserved']:,}/s",
                        f"{total['recirculated']:,} ({total['throttled']:,} over)",
                        f"{sum(sum(each['packets'].values()) for each in on):,}",
                    )
                )
    return table("Instance", "Records used", "Recirc. reserved", "Recirculated", "Packets", rows=rows)


def clients(requests: Iterable[Json]) -> Table:
    rows = [
        (
            f"{request['name']}/{name}",
            f"{seen['operations']:,}",
            f"{seen['per_second']:,g}/s",
            *(f"{seen[key]:,g} ms" for key in ("p50_ms", "p99_ms")),
        )
        for request in requests
        for name, composite in request["composites"].items()
        if (seen := composite.get("clients"))
    ]
    return table("Clients of", "Operations", "Rate", "p50", "p99", rows=rows)


def _speed(way: Json) -> str:
    bandwidth = format_bandwidth(way["bandwidth"]) if way["bandwidth"] else "no limit"
    return f"{bandwidth}, {way['delay_ms']:g} ms" if way["delay_ms"] else bandwidth


def _load(way: Json) -> str:
    share = f" ({way['utilization']:.0%})" if way["bandwidth"] else ""
    return format_bandwidth(way["bits_per_second"]) + share


def link_loads(ways: Iterable[Json]) -> Table:
    """The busiest links, from their directions. The rest share rows, but for idle ones with no speed."""
    links: dict[frozenset[str], list[Json]] = {}
    for way in sorted(ways, key=lambda way: (way["utilization"] or 0, way["bits_per_second"]), reverse=True):
        links.setdefault(frozenset((way["from"], way["to"])), []).append(way)
    rows: list[tuple[str, ...]] = []
    rest: Counter[tuple[str, bool]] = Counter()
    for out, back in links.values():
        busy = out["bits_per_second"] > IDLE_BITS_A_SECOND
        if busy and len(rows) < LINKS_SHOWN:
            rows.append((f"{out['from']} -> {out['to']}", _speed(out), _load(out), _load(back)))
        elif busy or out["bandwidth"] or out["delay_ms"]:
            rest[_speed(out), busy] += 1
    rows += [
        (counted(n, "link"), speed, "see --json" if busy else "idle", "") for (speed, busy), n in rest.items()
    ]
    return table("Link", "Speed", "Load", "Other way", rows=rows)


def report(document: Json) -> Iterator[Table | str]:
    """What `plan` and `status` print."""
    requests = [*document.get("history", [])[-HISTORY_SHOWN:], *document["requests"]]
    yield placements(requests) if requests else "No requests."
    switches, links = document.get("switches", {}), document.get("links", ())
    for part in (
        containers(document["requests"]),
        ledger(switches),
        usage(requests),
        clients(requests),
        link_loads(links),
    ):
        if part.row_count:
            yield from ("", part)
    lines = [*notes(requests), *(f"link {a} - {b} is down" for a, b in document.get("broken_links", ()))]
    if document.get("dead_servers"):
        lines.append(f"servers that are down: {_names(document['dead_servers'])}")
    if lines:
        yield from ("", *lines)


def explanation(request: Json) -> Iterator[Table | str]:
    """The sentences that the live page shows too."""
    cause = f": {request['reason']}" if request["reason"] and not request["cause_told"] else ""
    yield f"{request['name']} is {_state(request)}{cause}"
    for name, composite in request["composites"].items():
        wanted = " or ".join(composite["fell_back_from"])
        yield ""
        yield f"{name}: {composite['where'] or 'not placed'}" + (f", in place of {wanted}" if wanted else "")
        yield from (f"  {trouble}" for trouble in composite["troubles"])
        for heading, sentences in (("When it was placed", composite["then"]), ("Now", composite["now"])):
            if sentences:
                yield from (f"  {heading}:", *(f"    {each}" for each in sentences))
    if request["moved"]:
        yield from ("", "Moves, oldest first:", *(f"  {move['text']}" for move in request["moved"]))
