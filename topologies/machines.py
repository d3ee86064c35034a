"""What a server and a switch can hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from hire.common.documents import Keyword, PlacedError, Section, fold
from hire.common.errors import InputError
from hire.common.units import CORE, PERCENT, Amount, Cores, Count, Gpus, Percent, Size, parse_count

TierName = Literal["core", "agg", "tor"]
TIERS: tuple[TierName, ...] = get_args(TierName)
"""From the top down. Arrays hold a tier as its position here."""

MAX_RESOURCES = 32
"""That an operator may name."""

_OWN_KEYS = {"cpu": "cpu", "cpus": "cpu", "mem": "mem", "memory": "mem", "gpu": "gpu", "gpus": "gpu"}

P4Version = Annotated[Literal[14, 16], BeforeValidator(parse_count)]


def _tier(word: object) -> object:
    return {"leaf": "tor", "edge": "tor", "spine": "core", "aggregation": "agg"}.get(
        str(fold(word)), fold(word)
    )


def as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | Path) else value


def further_names(amounts: Mapping[str, int]) -> Mapping[str, int]:
    for name in sorted(amounts.keys() & _OWN_KEYS):
        raise PlacedError((name,), f"{_OWN_KEYS[name]} has a key of its own, beside resources")
    if len(amounts) > MAX_RESOURCES:
        raise InputError(f"more than {MAX_RESOURCES} resources")
    return amounts


Tier = Annotated[TierName, BeforeValidator(_tier)]
Locality = Annotated[Literal["tor", "agg", "core", "any"], BeforeValidator(_tier)]
P4Versions = Annotated[frozenset[P4Version], BeforeValidator(as_list), Field(min_length=1)]


class ServerResources(Section):
    """Amounts of a server's resources: what it has, or what one container takes of it."""

    cpu: Annotated[Cores, Field(gt=0)] = CORE
    mem: Annotated[Size, Field(gt=0)] = 10**9
    gpu: Gpus = 0
    resources: Annotated[Mapping[Keyword, Amount], AfterValidator(further_names)] = {}
    """Those that an operator has named."""

    @property
    def extras(self) -> dict[str, int]:
        """All but CPU and memory, by name. An amount of 0 is left out."""
        return {name: amount for name, amount in {"gpu": self.gpu, **self.resources}.items() if amount}

    def overridden_by(self, other: "ServerResources") -> Self:
        """With the keys that were written in `other`."""
        written = {key: getattr(other, key) for key in other.model_fields_set}
        return self.model_copy(update=written | {"resources": {**self.resources, **other.resources}})


class ServerType(ServerResources):
    """The capacity of a kind of server."""

    cpu: Annotated[Cores, Field(gt=0)] = 96 * CORE
    mem: Annotated[Size, Field(gt=0)] = 384 * 10**9
    gpu_model: str | None = None
    """For the tasks of a trace that name the models on which they run."""

    def __hash__(self) -> int:
        return hash((self.cpu, self.mem, self.gpu_model, frozenset(self.extras.items())))

    def as_document(self) -> dict[str, object]:
        extras = {
            "gpu": self.gpu and f"{self.gpu}m",
            "gpu-model": self.gpu_model,
            "resources": dict(self.resources),
        }
        return {"cpu": f"{self.cpu}m", "mem": f"{self.mem}B"} | {k: v for k, v in extras.items() if v}


class SwitchType(Section):
    """The capacity and the abilities of a kind of switch."""

    rmt_stages: Count = 48
    sram: Size = 22 * 10**6
    recirculation: Percent = 40 * PERCENT
    p4v: P4Versions = frozenset({14, 16})
    services: Annotated[frozenset[Keyword], BeforeValidator(as_list)] | None = None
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
