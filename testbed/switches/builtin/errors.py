"""The built-in switch's errors: of a program, of a packet and of a P4Runtime request."""

from functools import partial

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

    def __init__(self, code: StatusCode, message: str, strict_code: StatusCode | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.strict_code = strict_code or code
        """What the specification asks for."""


invalid = partial(Refusal, StatusCode.INVALID_ARGUMENT)
not_found = partial(Refusal, StatusCode.NOT_FOUND)
already_exists = partial(Refusal, StatusCode.ALREADY_EXISTS)
unimplemented = partial(Refusal, StatusCode.UNIMPLEMENTED)
target_error = partial(Refusal, StatusCode.UNKNOWN)
"""BMv2 reports whatever its data plane refuses, a full table included, as UNKNOWN."""
