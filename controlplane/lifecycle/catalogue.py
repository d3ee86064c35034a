"""Finds drivers by entry point, and says which services a compiled program can run."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points

from hire.common.documents import fold
from hire.common.errors import InputError
from hire.hosts.names import named_class
from hire.hosts.server import TaskServer
from hire.p4src.program import Plugin, Program
from hire.scheduler.model.jobs import SERVER
from hire.scheduler.model.pools import SRAM
from hire.scheduler.requests.compstore import CompStore
from hire.scheduler.requests.parsing import CompositeRequest, Implementation
from hire.services.driver import Driver

MAX_SWITCHES = 32
"""Of one live instance. Its packets must cross them all within one TTL."""
USERS_NUMBERS = range(128, 256)


@cache
def installed() -> dict[str, type[Driver]]:
    return {str(fold(point.name)): point.load() for point in entry_points(group="hire.services")}


def plugins() -> list[Plugin]:
    """The installed services that bring their own P4."""
    found: dict[int, Plugin] = {}
    for name, driver in sorted(installed().items()):
        if driver.source is None:
            continue
        if driver.number not in USERS_NUMBERS:
            raise InputError(f"service {name}: its number must be from 128 to 255, not {driver.number}")
        if driver.number in found:
            raise InputError(f"services {found[driver.number].name} and {name} have the same number")
        found[driver.number] = Plugin(
            name, driver.number, driver.control, driver.source, driver.payload_bytes > 0
        )
    return list(found.values())


@cache
def _hands_data_on(program: str) -> bool:
    try:
        server = named_class(program)
        return server.save is not TaskServer.save and server.load is not TaskServer.load
    except Exception:  # a user's module
        return False


class Catalogue:
    """The installed drivers, and which implementations they can run on this program and network."""

    def __init__(self, compstore: CompStore, program: Program, can_start_tasks: bool = True) -> None:
        self.drivers = {name: driver() for name, driver in installed().items()}
        self._compstore = compstore
        self._can_start_tasks = can_start_tasks
        compiled = program.plugins
        self._uncompiled = {p.name for p in plugins() if compiled.get(p.name) != p.fingerprint}

    def why_not_live(self, implementation: Implementation) -> str | None:
        """Why an implementation cannot go live, if it cannot."""
        need, driver = implementation.switches, self.drivers.get(implementation.name)
        if need is None:
            return None
        if driver is None:
            return "it has no data plane, since no driver of that name is installed"
        if implementation.name in self._uncompiled:
            return "its P4 is not in the resident program; run `hire build` and pass --program"
        if need.count > MAX_SWITCHES:
            return f"a live instance has at most {MAX_SWITCHES} switches"
        if not need.demand[SRAM]:
            return "a live instance needs some SRAM"
        if need.states_bounds and not driver.measures_memory:
            return "its driver does not measure its use of SRAM, so it takes no min-sram or max-sram"
        if driver.program and not implementation.servers:
            return "it needs servers behind it, and its CompStore entry keeps none"
        if driver.program and not self._can_start_tasks:
            return "it needs server tasks, and this network has no host agent"
        return None

    def can_carry(self, composite: CompositeRequest, options: Sequence[Implementation]) -> bool:
        """Whether the composite would go on serving, with all its data, in any move between the options."""
        stateless = set()
        for option in options:
            if (service := self.driver_for(composite, option.name)) is None:
                return False
            driver = self.drivers[service]
            program = driver.program_of(option.name)
            stateless.add(driver.keeps_data == "nowhere")
            if driver.keeps_data == "nowhere" or (option.switches and driver.keeps_data == "on switches"):
                continue
            if not (driver.keeps_data and program and _hands_data_on(program)):
                return False
        return len(stateless) == 1

    def driver_for(self, composite: CompositeRequest, implementation: str) -> str | None:
        """None for containers that are only reserved, having no program to run."""
        if implementation != SERVER:
            return implementation
        for service in self._compstore.templates[composite.template].implementations:
            if self._can_start_tasks and service in self.drivers and self.drivers[service].server_program:
                return service
        return None
