"""What a server and a switch can hold."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from hire.common.documents import Keyword, Section, fold
from hire.common.units import CORE, PERCENT, Cores, Count, Percent, Size, parse_count

TierName = Literal["core", "agg", "tor"]
TIERS: tuple[TierName, ...] = get_args(TierName)
"""From the top down. Arrays hold a tier as its position here."""

P4Version = Annotated[Literal[14, 16], BeforeValidator(parse_count)]


def _tier(word: object) -> object:
    return {"leaf": "tor", "edge": "tor", "spine": "core", "aggregation": "agg"}.get(
        str(fold(word)), fold(word)
    )


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


Tier = Annotated[TierName, BeforeValidator(_tier)]
Locality = Annotated[Literal["tor", "agg", "core", "any"], BeforeValidator(_tier)]
P4Versions = Annotated[frozenset[P4Version], BeforeValidator(_as_list), Field(min_length=1)]


class ServerType(Section):
    cpu: Annotated[Cores, Field(gt=0)] = 96 * CORE
    mem: Annotated[Size, Field(gt=0)] = 384 * 10**9


class SwitchType(Section):
    rmt_stages: Count = 48
    sram: Size = 22 * 10**6
    recirculation: Percent = 40 * PERCENT
    p4v: P4Versions = frozenset({14, 16})
    services: Annotated[frozenset[Keyword], BeforeValidator(_as_list)] | None = None
    """The services that it can run; None for all."""
    max_services: Count = 3
    page_size: Annotated[Size, Field(gt=0)] = 250_000
    max_instances: Count = 64
    packet_rate: Annotated[Count, Field(gt=0)] = 10_000
    """Packets a second of which an instance's recirculation is a share."""

    def as_document(self) -> dict[str, object]:
        return self.model_dump(by_alias=True) | {
            "sram": f"{self.sram}B",
            "page-size": f"{self.page_size}B",
            "recirculation": f"{self.recirculation / PERCENT}%",
            "p4v": sorted(self.p4v),
            "services": None if self.services is None else sorted(self.services),
        }


PAPER_SERVER = ServerType().model_copy(update={"cpu": 432 * CORE, "mem": 3 * ServerType().mem})
PAPER_SWITCH = SwitchType().model_copy(
    update={"recirculation": 100 * PERCENT, "page_size": 1, "max_instances": 2**31}
)
"""The published simulator's switch has neither pages nor a limit on instances."""
