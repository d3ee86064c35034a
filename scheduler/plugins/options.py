"""The options that switch plug-ins on and off, for the policies that are composed of them."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from hire.common.documents import fold
from hire.common.errors import InputError, unknown

OBJECTIVES = {"requests": 0.0, "balanced": 0.3, "switch-seconds": 1.0}
"""The share of a request's worth that comes from its switch-seconds. The rest comes from being a request."""
BALANCED = OBJECTIVES["balanced"]


def parse_objective(objective: object) -> float:
    """A name in `OBJECTIVES`, or the share itself."""
    if (name := str(fold(objective))) in OBJECTIVES:
        return OBJECTIVES[name]
    try:
        share = float(str(objective))
    except ValueError:
        raise InputError(unknown("objective", objective, OBJECTIVES)) from None
    if not 0 <= share <= 1:
        raise InputError("should be from 0, which counts requests, to 1, which counts switch-seconds")
    return share


Objective = Annotated[
    float,
    BeforeValidator(parse_objective),
    "What to serve on switches: requests, balanced, switch-seconds, or 0 to 1",
]
WithMoves = Annotated[bool, "Move running composites as room on switches comes and goes"]
Fairness = Annotated[float, Field(ge=0, le=1), "How far tenants' shares count, from 0 to 1"]
WithLocality = Annotated[bool, "Keep a job's groups near each other"]
WithInterference = Annotated[bool, "Keep programs apart that slow each other, by their profiles"]
WithSpeculation = Annotated[bool, "Copy stragglers, and shun their servers. Only in the simulator"]
WithPaths = Annotated[bool, "Where traffic is known, send it along the least loaded of the shortest paths"]
WithSizing = Annotated[bool, "Grow and shrink instances' SRAM with their measured use. Only live"]
