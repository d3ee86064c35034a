"""The three ways in which the built-in switch says no."""

from grpc import StatusCode

# What Python raises when it loads, or runs, JSON that p4c would not have written.
JSON_FAULTS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class ProgramError(Exception):
    """A program cannot be loaded. The message names the cause."""


class UnsupportedError(ProgramError):
    """A program uses something that the built-in switch lacks."""

    def __init__(self, kind: str, name: object) -> None:
        super().__init__(f"the built-in switch does not support the {kind} {name!r}")


class PacketFault(Exception):
    """A program did something undefined with one packet, which is then dropped."""


class Refusal(Exception):
    """A P4Runtime request, or one update in it, is refused with the code that BMv2 gives."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def invalid(message: str) -> Refusal:
    return Refusal(StatusCode.INVALID_ARGUMENT, message)


def not_found(message: str) -> Refusal:
    return Refusal(StatusCode.NOT_FOUND, message)


def already_exists(message: str) -> Refusal:
    return Refusal(StatusCode.ALREADY_EXISTS, message)


def unimplemented(message: str) -> Refusal:
    return Refusal(StatusCode.UNIMPLEMENTED, message)


def target_error(message: str) -> Refusal:
    """BMv2 reports whatever its data plane refuses, a full table included, as UNKNOWN."""
    return Refusal(StatusCode.UNKNOWN, message)
