"""Tells what an earlier controller left on the network from what the journal has never heard of.

An instance's id is journaled before anything is written for it, so a crash leaves only known ids behind. An
unknown id means that the journal has lost its end, or is another cluster's: the network has the newer data.
"""

import asyncio
import logging
import secrets
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from hire.common.errors import HireError
from hire.common.units import counted
from hire.controlplane.lifecycle.agent_client import AgentClient, AgentError
from hire.controlplane.lifecycle.journal import Journal, JournalRecord
from hire.controlplane.network.switch_manager import SwitchManager
from hire.p4src.tables import Entries

PLACES_NAMED = 6
ADVICE = (
    "Restore the journal, or use the state folder that this network was run from."
    " `hire up --trust-journal` goes on, and discards what the journal does not know"
)

log = logging.getLogger(__name__)


class JournalBehindError(HireError):
    """The journal does not know all that has happened. Nothing on the network was changed."""


class IssuedIds:
    """Every instance id that this journal's controllers have given out, as ranges [first, end)."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._ranges: list[list[int]] = journal.setting("issued") or []
        # Random, so that it differs from what any other controller left on a switch or a host.
        self._next = 1 + secrets.randbelow(2**31)
        self.trust_all = False

    def __contains__(self, number: int) -> bool:
        return self.trust_all or any(first <= number < end for first, end in self._ranges)

    def issue(self) -> int:
        self.add([self._next])
        self._next += 1
        return self._next - 1

    def add(self, numbers: Iterable[int]) -> None:
        ranges = [list(each) for each in self._ranges]
        for number in numbers:
            if ranges and ranges[-1][1] == number:
                ranges[-1][1] += 1
            elif not any(first <= number < end for first, end in ranges):
                ranges.append([number, number + 1])
        self._journal.set("issued", ranges)
        self._ranges = ranges

    def has_task(self, task: str) -> bool:
        return _instance_of(task) in self

    def check_switch(self, name: str, entries: Entries) -> None:
        """For a switch that answers only later. Raising keeps it disconnected, and so untouched."""
        if unknown := [number for number in _instances_in(entries) if number not in self]:
            what = counted(len(unknown), "instance")
            raise JournalBehindError(f"{name} holds {what} that the journal does not know. {ADVICE}")


def _instance_of(task: str) -> int:
    """0, which is never issued, for a task that no controller has named."""
    number = task.partition(".")[0]
    return int(number) if number.isdecimal() else 0


def _instances_in(entries: Entries) -> set[int]:
    return {key.match[0] for key in entries if key.table == "pages"}


async def _instances_on_hosts(agent: AgentClient | None) -> set[int]:
    with suppress(AgentError):
        return set(map(_instance_of, (await agent.census()).known if agent else ())) - {0}
    return set()


async def check_journal(
    journal: Journal, ids: IssuedIds, manager: SwitchManager, agent: AgentClient | None, trust: bool
) -> None:
    """Before anything is written: raises if the journal is behind the network, unless told to `trust` it."""
    faults = [f"it has lost its last {counted(journal.lost_changes, 'change')}"] * bool(journal.lost_changes)
    damaged = journal.damaged()
    faults += [f"its record of request {name!r} is damaged" for name in damaged]
    records = journal.requests(skipping=damaged)
    journaled = {instance.id for record in records.values() for instance in record.instances.values()}

    entries, on_hosts = await asyncio.gather(manager.peek(), _instances_on_hosts(agent))
    on_switches = {switch: _instances_in(found) for switch, found in entries.items()}
    held = {manager.switches[switch].name: numbers for switch, numbers in on_switches.items()}
    held["the hosts"] = on_hosts
    unknown = {number for numbers in held.values() for number in numbers - journaled if number not in ids}
    if places := [place for place, numbers in held.items() if numbers & unknown]:
        where = ", ".join(places[:PLACES_NAMED]) + ", ..." * (len(places) > PLACES_NAMED)
        faults.append(f"it does not know {counted(len(unknown), 'instance')} on {where}")

    if faults and not trust:
        raise JournalBehindError(
            f"the journal {journal.name} is out of date or damaged: {'; '.join(faults)}."
            f" Nothing was changed. {ADVICE}"
        )
    if faults:
        log.warning("going on with a journal that is out of date: %s", "; ".join(faults))
        for name in damaged:
            journal.forget(name)
        for name, record in records.items():
            journal.save(name, _without_stale_data(record, on_switches))
    ids.add(sorted(journaled | unknown))
    ids.trust_all = trust


def _without_stale_data(record: JournalRecord, on_switches: Mapping[int, Collection[int]]) -> JournalRecord:
    """Data in transit, or of an instance that has left its switches, may since have been overwritten."""
    gone = {
        composite
        for composite, instance in record.instances.items()
        if any(instance.id not in on_switches.get(node.switch, [instance.id]) for node in instance.nodes)
    }
    return replace(
        record,
        instances={name: instance for name, instance in record.instances.items() if name not in gone},
        carried={},
        lost=sorted({*record.lost, *gone, *record.carried}),
    )
