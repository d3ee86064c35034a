"""A container, which is one process of a request's `command`: what it is told, and how it ends."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

REQUEST_VARIABLE = "HIRE_REQUEST"
RANK_VARIABLE = "HIRE_RANK"
SEATS_VARIABLE = "HIRE_SEATS"
"""`composite=rank,...`: its rank among the workers of each composite that it is connected to."""


class ContainerSpec(NamedTuple):
    """All that a host agent needs to start one container."""

    request: str
    composite: str
    rank: int
    hosts: Mapping[str, Sequence[str]]
    """For each composite of the request that has a command, the host of each rank."""
    seats: Mapping[str, int]
    port: int
    """A TCP port at which the composite's ranks can meet rank 0."""
    restarts: int
    command: Sequence[str]
    env: Mapping[str, str]
    folder: str
    cores: float
    memory_bytes: int
    log: str
    """The folder of its `ContainerLog`."""
    segment_bytes: int

    @property
    def host(self) -> str:
        return self.hosts[self.composite][self.rank]


class Exit(NamedTuple):
    """How one run of a container ended."""

    status: int | None
    """As a shell gives it: 128 + N after signal N. None if it was lost with its host."""
    cause: str
    """In words that can follow the container's name."""
    started: bool = True
    """Whether its program could be run at all."""


LOST = Exit(None, "was lost with its host")


def own_composite(name: str) -> str:
    """In a container, a composite's bare name means that of the container's own request."""
    request = os.environ.get(REQUEST_VARIABLE)
    return f"{request}/{name}" if request and "/" not in name else name


def own_rank(name: str) -> int | None:
    """This container's rank among the workers of `request/composite`. None outside a container."""
    pairs = (pair.partition("=") for pair in os.environ.get(SEATS_VARIABLE, "").split(","))
    seats = {own_composite(composite): rank for composite, _, rank in pairs}
    rank = seats.get(name) or os.environ.get(RANK_VARIABLE)
    return int(rank) if rank else None
