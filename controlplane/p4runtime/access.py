"""How to reach one switch. Importing this loads no gRPC."""

from collections.abc import Mapping
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated

from pydantic import Field

from hire.common.documents import Name, Section
from hire.common.units import Count
from hire.p4src.program import SIZES


class Tls(Section):
    ca: Path
    cert: Path | None = None
    key: Path | None = None
    name: str | None = None
    """The name in the switch's certificate, if it is not the address."""


class SwitchAccess(Section):
    """How to reach one switch, and where its ports lead."""

    address: str
    device_id: Count = 0
    ip: IPv4Address | None = None
    ports: Mapping[Name, Annotated[Count, Field(le=SIZES["MAX_PORTS"])]]
    """For each neighbour, the port that leads to it."""
    tls: Tls | None = None
    election_id: Annotated[int, Field(gt=0, lt=1 << 128, strict=True)] | None = None
    """The id to bid, in place of the one that suits the switch."""
