"""The controller's policy while a trace is played, when the trace's own policy has already decided."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hire.scheduler.model import Cluster, Decisions, Job


class Pin(NamedTuple):
    """Where one composite goes, by the positions of the machines."""

    flavor: str
    servers: list[int]
    switches: list[int]


def write_pins(folder: Path, request: str, pins: Mapping[str, Pin]) -> None:
    """Before the request is submitted. `pins` are by composite."""
    (folder / request).write_text(json.dumps(pins))


class Pinned:
    """Places each request as `write_pins` has said."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        draft = cluster.draft()
        for job in pending:
            pins = json.loads((self._folder / job.name).read_bytes())
            for composite in job.composites:
                pin = Pin(*pins[composite.name])
                for group in {flavor.name: flavor for flavor in composite.flavors}[pin.flavor].groups:
                    draft.assume(
                        group, np.array(pin.switches if group.on_switches else pin.servers)[: group.count]
                    )
        return draft.decisions()
