"""How a switch's surroundings see into it, and what it sees of them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hire.testbed.switches.builtin.recording import Recorder

Log = Callable[[str, str], None]
"""Takes one of BMv2's levels, such as info or warn, and a line."""


def _to_logging(level: str, text: str) -> None:
    logging.getLogger(__package__).log(logging.INFO if level == "info" else logging.WARNING, "%s", text)


@dataclass(frozen=True)
class Hooks:
    log: Log = _to_logging
    recorder: "Recorder | None" = None
    """With one, the program is translated with a note at each step. Without, that costs nothing."""
    queue_depth: Callable[[int], int] | None = None
    """The frames that wait at an egress port's link."""


NO_HOOKS = Hooks()
