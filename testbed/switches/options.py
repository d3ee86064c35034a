"""What a switch under test is given: its options, and the files of its program."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hire.common.errors import InputError, unknown
from hire.p4src.program import SIZES

MAX_PORT = 511
LOG_LEVELS = ("trace", "debug", "info", "warn", "error", "off")


def check_number(what: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise InputError(f"{what} must be a whole number from {low} to {high}, not {value!r}")


@dataclass(frozen=True)
class SwitchOptions:
    """docs/inside.md explains each."""

    device_id: int = 1
    cpu_port: int | None = SIZES["CPU_PORT"]
    grpc_port: int | None = None
    """A port of 127.0.0.1 for P4Runtime, with 0 for any that is free. With None, a Unix socket."""
    log_level: str = "info"
    tracing: bool = True
    """Whether the built-in switch records what it does with each frame."""

    def __post_init__(self) -> None:
        check_number("device_id", self.device_id, 0, (1 << 64) - 1)
        if self.cpu_port is not None:
            check_number("cpu_port", self.cpu_port, 1, MAX_PORT - 1)
        if self.grpc_port is not None:
            check_number("grpc_port", self.grpc_port, 0, 65_535)
        if self.log_level not in LOG_LEVELS:
            raise InputError(unknown("log level", self.log_level, LOG_LEVELS))


@dataclass(frozen=True)
class P4Program:
    """The two files that p4c wrote: their content, and their names for messages."""

    json: bytes
    p4info: bytes
    json_name: str
    p4info_name: str

    @classmethod
    def read(cls, json: str | Path, p4info: str | Path) -> Self:
        try:
            return cls(Path(json).read_bytes(), Path(p4info).read_bytes(), str(json), str(p4info))
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None
