"""The two ways in which a command fails, and how a misspelt name is reported."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class HireError(Exception):
    """A run failed. The message is complete and meant for the user."""


class InputError(HireError, ValueError):
    """A file, flag or argument is wrong. Nothing was changed."""


class MissingRequirement(NamedTuple):
    """Something that a feature needs and this machine does not have, and how to get it."""

    what: str
    fix: str

    def __str__(self) -> str:
        return f"{self.what}; {self.fix}"


class HireWarning(UserWarning):
    """Something that was asked for has no effect. The command goes on."""


class InputWarning(HireWarning):
    """A part of a file is not used."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is no known `what`, with the nearest right name or else the choices."""
    choices = {choice.lower(): choice for choice in known}
    message = f"unknown {what} {name!r}"
    if nearest := difflib.get_close_matches(str(name).lower(), choices, n=1):
        return f"{message}; did you mean {choices[nearest[0]]!r}?"
    if 0 < len(choices) <= 12:
        return f"{message}; choose from {', '.join(choices.values())}"
    return message
