"""The resident program's tables, and the ordered updates that lead from one set of entries to another."""

from typing import NamedTuple

from hire.p4src.tables import Action, Entries, Key

# State that is not in tables goes under names that no table can have.
GROUP = "multicast group"
CLONE = "clone session"
DIGEST = "digest"
REPLICAS = "replicas"
"""The action of a group or session. Its arguments are a port and a replica id for each copy."""

BASE_TABLES = ("addresses", "routes", "hosts", CLONE, DIGEST)
"""What a switch holds whoever its tenants are."""
ADMISSION = "admission"
SHARES = "shares"
"""Its action's arguments are the meter's rate and burst. Rates go in tens: BMv2 may read back one less."""
INSTANCE_TABLES = (ADMISSION, SHARES, GROUP, "contexts", "pages", "peers", "members", "fates", "passes")
"""What installing an instance writes."""
INSTANCE_ROUTES = "instance_routes"
"""It may have entries on switches that the instance is not on."""


class Admit(NamedTuple):
    """The arguments of `admit` in tenants.p4."""

    service: int
    open: int
    slots: int
    home: int
    epoch: int
    group: int
    member: int
    first: int
    last: int
    arg0: int
    arg1: int
    slot_bits: int


class Update(NamedTuple):
    """An insertion, change or removal of one entry."""

    key: Key
    old: Action | None
    new: Action | None


def phases(actual: Entries, desired: Entries) -> list[list[Update]]:
    """The updates from one state to the other. Each phase must be written before the next begins.

    Admission closes first and opens last. Removals come before additions, so a full table can turn over.
    """
    ordered: list[list[Update]] = [[] for _ in range(5)]
    closing, removals, replication, additions, opening = ordered
    for key in sorted(actual.keys() - desired.keys()):
        phase = closing if key.table == ADMISSION else removals
        phase.append(Update(key, actual[key], None))
    for key, action in desired.items():
        if actual.get(key) != action:
            if key.table == ADMISSION:
                phase = closing if key in actual and not Admit(*action.arguments).open else opening
            else:
                phase = replication if key.table in (GROUP, CLONE) else additions
            phase.append(Update(key, actual.get(key), action))
    return ordered
