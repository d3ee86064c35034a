"""What a user's own policy is made of. docs/own-policy.md walks through one."""

from hire.scheduler.jobs import Composite, Flavor, Group, Job
from hire.scheduler.ledger import Cluster
from hire.scheduler.policy import Copy, Decisions, Ended, Placement

__all__ = ["Cluster", "Composite", "Copy", "Decisions", "Ended", "Flavor", "Group", "Job", "Placement"]
