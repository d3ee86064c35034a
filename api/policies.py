"""What a user's own policy is made of. docs/own-policy.md walks through one."""

from hire.scheduler.framework.policy import Copy, Decisions, Ended, Placement
from hire.scheduler.model.jobs import Composite, Flavor, Group, Job
from hire.scheduler.model.ledger import Cluster

__all__ = ["Cluster", "Composite", "Copy", "Decisions", "Ended", "Flavor", "Group", "Job", "Placement"]
