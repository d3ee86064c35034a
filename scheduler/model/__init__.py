"""Jobs, and the ledger that says where their tasks fit."""

from hire.scheduler.model.decisions import MOVE_PAUSE_MS, REST_MS, Copy, Decisions, Move, Placement
from hire.scheduler.model.draft import Draft
from hire.scheduler.model.feasibility import OverdrawnError, count_each, tasks_that_fit
from hire.scheduler.model.jobs import (
    SERVER,
    Composite,
    Exchange,
    Flavor,
    Gang,
    Group,
    Job,
    SpreadLimits,
    Terms,
)
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.model.pools import CPU, MEM, Pool, ServerPool, SwitchPool

__all__ = [
    "CPU",
    "MEM",
    "MOVE_PAUSE_MS",
    "REST_MS",
    "SERVER",
    "Cluster",
    "Composite",
    "Copy",
    "Decisions",
    "Draft",
    "Exchange",
    "Flavor",
    "Gang",
    "Group",
    "Job",
    "Move",
    "OverdrawnError",
    "Placement",
    "Pool",
    "ServerPool",
    "SpreadLimits",
    "SwitchPool",
    "Terms",
    "count_each",
    "tasks_that_fit",
]
