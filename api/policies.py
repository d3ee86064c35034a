"""What a user's own policy is made of. docs/own-policy.md walks through one."""

from hire.scheduler.framework.policy import Ended
from hire.scheduler.model import (
    Cluster,
    Composite,
    Copy,
    Decisions,
    Draft,
    Flavor,
    Group,
    Job,
    Move,
    OverdrawnError,
    Placement,
)

__all__ = [
    "Cluster",
    "Composite",
    "Copy",
    "Decisions",
    "Draft",
    "Ended",
    "Flavor",
    "Group",
    "Job",
    "Move",
    "OverdrawnError",
    "Placement",
]
