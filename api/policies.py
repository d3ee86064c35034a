"""What a user's own policy is made of. docs/own-policy.md walks through one."""

from hire.scheduler.framework.policy import Ended
from hire.scheduler.model.decisions import Copy, Decisions, Placement
from hire.scheduler.model.draft import Draft
from hire.scheduler.model.feasibility import OverdrawnError
from hire.scheduler.model.jobs import Composite, Flavor, Group, Job
from hire.scheduler.model.ledger import Cluster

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
    "OverdrawnError",
    "Placement",
]
