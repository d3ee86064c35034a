"""A request's output as the API returns it: its containers' logs, merged by time."""

import asyncio
import re

from hire.common.errors import InputError, unknown
from hire.common.types import Json
from hire.controlplane.http.reports import named_status
from hire.controlplane.lifecycle.controller import Controller, UnknownNameError
from hire.hosts.logs import read_log


def _offsets(cursor: str | None, containers: int) -> list[int]:
    """A cursor is the offset that has been reached in each container's log."""
    if not cursor:
        return [0] * containers
    if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18})*", cursor) or cursor.count(".") != containers - 1:
        raise InputError("the cursor is not one that these logs have given")
    return list(map(int, cursor.split(".")))


async def read(controller: Controller, request: str, composite: str | None, cursor: str | None) -> Json:
    # The status is taken first, so that the output of a request that has ended is complete.
    status = named_status(controller, request)
    if composite and composite not in status["composites"]:
        raise UnknownNameError(unknown("composite", composite, status["composites"]))
    containers = [
        (name, container["rank"])
        for name, described in status["composites"].items()
        if composite in (None, name)
        for container in described["containers"]
    ]
    if not containers:
        raise InputError(f"{request}{f'/{composite}' if composite else ''} has no command, and so no output")
    offsets = _offsets(cursor, len(containers))

    def merged() -> list[Json]:
        entries = []
        for i, (name, rank) in enumerate(containers):
            records, dropped, offsets[i] = read_log(
                controller.context.runtime.log(request, name, rank), offsets[i]
            )
            for at, text in records:
                entries.append(
                    {"at": at, "composite": name, "rank": rank, "text": text, "dropped_bytes": dropped}
                )
                dropped = 0
        return sorted(entries, key=lambda entry: entry["at"])

    entries = await asyncio.to_thread(merged)
    return {
        "entries": entries,
        "cursor": ".".join(map(str, offsets)),
        "ended": status["ended_at"] is not None or status["state"] == "rejected",
    }
