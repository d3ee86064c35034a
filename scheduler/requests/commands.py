"""What a request's containers run: the keys `command`, `env` and `restart`."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import BeforeValidator, PlainValidator

from hire.common.documents import Place, PlacedError, fold
from hire.common.errors import InputError
from hire.scheduler.requests.compstore import ServerParameters

MAX_RUNNING = 512
"""Containers with a command in one request."""
COMMAND_KEYS = ("command", "env", "restart")
_RESERVED = re.compile(
    r"HIRE_(REQUEST|COMPOSITE|RANK|WORLD_SIZE|RESTARTS|HOSTS?|PEERS(_.*)?|SEATS|BINDINGS|TESTBED)"
)
_SHELL_OPERATOR = re.compile(r"\d?[|&;<>].*")

Restart = Literal["never", "on-failure", "always"]


@dataclass(frozen=True)
class Command:
    """What each container of a composite runs."""

    arguments: tuple[str, ...]
    env: Mapping[str, str]
    restart: Restart


def checked_text(value: object, place: Place = ()) -> str:
    """As a process can be given it. JSON's numbers and truth values are taken as they were written."""
    if not isinstance(value, str | int | float | PurePath):
        raise PlacedError(place, "should be text; put it in quotes")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if re.search("[\0\ud800-\udfff]", text):
        raise PlacedError(place, "should be UTF-8 text without a NUL character")
    return text


def _split(line: str) -> list[str]:
    """Into words, as a shell would, but with nothing else of a shell."""
    try:
        words, unquoted = (
            shlex.split(line),
            shlex.split(re.sub(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""", "x", line)),
        )
    except ValueError as error:
        raise InputError(str(error).lower()) from None
    if any(_SHELL_OPERATOR.fullmatch(word) or re.search(r"[$`|;]", word) for word in unquoted):
        raise InputError("no shell reads a command; for pipes or variables, write [sh, -c, LINE]")
    return words


def _arguments(given: object) -> tuple[str, ...]:
    words = _split(given) if isinstance(given, str) else given
    if not isinstance(words, list | tuple) or not words or words[0] == "":
        raise InputError("should be a program and its arguments, such as [python, train.py]")
    return tuple(checked_text(word, (i,)) for i, word in enumerate(words))


def _variables(given: object) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise InputError("should be a mapping of names to values, such as {EPOCHS: 3}")
    for name in given:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.\-]*", str(name)):
            raise PlacedError((name,), "a variable's name has letters, digits and '_'")
        if _RESERVED.fullmatch(name):
            raise PlacedError((name,), "HIRE sets this variable itself")
    return {name: checked_text("" if value is None else value, (name,)) for name, value in given.items()}


class CommandServers(ServerParameters):
    """The containers of a template that has no service, and so no program of ours."""

    command: Annotated[tuple[str, ...] | None, PlainValidator(_arguments)] = None
    env: Annotated[Mapping[str, str], PlainValidator(_variables)] = {}
    restart: Annotated[Restart, BeforeValidator(fold)] = "never"

    def as_command(self, place: Place) -> Command | None:
        if self.command:
            return Command(self.command, self.env, self.restart)
        for key in sorted(self.model_fields_set.intersection(COMMAND_KEYS)):
            raise PlacedError((*place, key), "this key needs a command")
        return None
