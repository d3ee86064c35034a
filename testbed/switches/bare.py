"""One P4Runtime switch for any v1model program, as a test sees it: alone, or in a network."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from itertools import groupby
from pathlib import Path
from typing import Any, SupportsBytes

from hire.common.errors import InputError, unknown
from hire.p4src.program import SIZES
from hire.testbed.setups import SwitchKind, choose
from hire.testbed.switches import messages
from hire.testbed.switches.compiler import program_files
from hire.testbed.switches.coverage import tallies
from hire.testbed.switches.entries import CounterValue, Entry, TableEntry, Values
from hire.testbed.switches.expecting import Expected, Inbox
from hire.testbed.switches.options import MAX_PORT, P4Program, SwitchOptions, check_number
from hire.testbed.switches.trace import Trace
from hire.testbed.switches.worker import Remote, shared_worker


class BareSwitch:
    """A test writes this switch's entries, sends it frames, and sees what leaves and why.

    Any P4Runtime client can connect to `address`, and stays the primary while the test reads and writes.
    """

    device_id = 1
    cpu_port: int | None = SIZES["CPU_PORT"]

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self.name, self.address, options = remote.call("describe")
        self.device_id, self.cpu_port = options.device_id, options.cpu_port
        self._inbox: Inbox[int] = Inbox(self._fetch, lambda: remote.call("recent_traces"))

    def insert(self, table: str, match: Values, action: str, params: Values = (), priority: int = 0) -> None:
        """Such as `insert("ipv4_lpm", {"dstAddr": "10.0.0.0/8"}, "forward", {"port": 2})`."""
        self._remote.call("write_entries", "insert", [TableEntry(table, match, action, params, priority)])

    def modify(self, table: str, match: Values, action: str, params: Values = (), priority: int = 0) -> None:
        self._remote.call("write_entries", "modify", [TableEntry(table, match, action, params, priority)])

    def delete(self, table: str, match: Values, priority: int = 0) -> None:
        self._remote.call("write_entries", "delete", [TableEntry(table, match, priority=priority)])

    def set_default(self, table: str, action: str, params: Values = ()) -> None:
        self.write(TableEntry(table, action=action, params=params, is_default=True))

    def entries(self, table: str) -> list[TableEntry]:
        """A table's entries, with their direct counters."""
        return list(self._remote.call("entries", table))

    def write(self, *updates: Any) -> None:
        """Inserts HIRE's entries, groups and sessions, and makes finsy's updates or P4Runtime's `Update`s."""
        for plain, run in groupby(messages.flatten(updates), lambda item: isinstance(item, Entry)):
            if plain:
                self._remote.call("write_entries", "insert", list(run))
            else:
                messages.write(self._remote, list(run))

    def read(self, *entities: Any) -> list[Any]:
        """Takes finsy's entities or P4Runtime's `Entity` messages."""
        return messages.read(self._remote, list(messages.flatten(entities)))

    def counter(self, name: str, index: int | None = None) -> CounterValue | list[CounterValue]:
        """One cell of a counter array, or all."""
        found: CounterValue | list[CounterValue] = self._remote.call("counter", name, index)
        return found

    def register(self, name: str, index: int | None = None) -> int | dict[int, int]:
        """One cell of a register array or, by index, all that are not 0."""
        found: int | dict[int, int] = self._remote.call("register", name, index)
        return found

    def set_register(self, name: str, index: int, value: int) -> None:
        self._remote.call("set_register", name, index, value)

    def trace(self, frame: bytes | SupportsBytes, port: int = 1) -> Trace:
        """What the switch would do if this frame came in now. Nothing is sent, and nothing changes."""
        trace: Trace = self._remote.call("trace", *_checked(port, frame))
        return trace

    def send(self, port: int, frame: bytes | SupportsBytes) -> None:
        self._remote.cast("send", *_checked(port, frame))

    def expect(self, port: int, frame: Expected = None, timeout: float = 5.0) -> bytes:
        """The next frame out of `port` that equals `frame`, satisfies it, or is any at all."""
        __tracebackhide__ = True
        check_number("a port", port, 0, MAX_PORT)
        return self._inbox.expect(port, frame, timeout)

    def collect(self) -> list[tuple[int, bytes]]:
        """Waits until the switch has dealt with all that was sent, and takes every frame not yet expected."""
        return self._inbox.take_all()

    def expect_nothing(self) -> None:
        __tracebackhide__ = True
        self._inbox.expect_nothing()

    def log(self) -> str:
        """All that the switch has logged, which is also printed as the test goes."""
        return str(self._remote.call("log"))

    def finish(self) -> None:
        """For whoever closes the switch: prints the rest of the log, and hands in the coverage."""
        if self._remote.worker.is_running:
            self._print(self._remote.call("new_log"))
            for tally in tallies:
                tally.add(self._remote.call("coverage"))

    def _fetch(self, timeout_s: float | None) -> list[tuple[int, bytes]]:
        frames, log = self._remote.call("take", timeout_s)
        self._print(log)
        return list(frames)

    def _print(self, log: str) -> None:
        for line in log.splitlines():
            print(f"{self.name}: {line}")


def _checked(port: int, frame: bytes | SupportsBytes) -> tuple[int, bytes]:
    check_number("a port", port, 0, MAX_PORT)
    if isinstance(frame, int | str):
        raise TypeError(f"a frame is bytes or a Scapy packet, not {frame!r}")
    return port, bytes(frame)


@contextmanager
def bare_switch(
    json: str | Path | None = None,
    p4info: str | Path | None = None,
    kind: SwitchKind = "builtin",
    **options: Any,
) -> Iterator[BareSwitch]:
    """A switch that runs a program: p4c's two files, its JSON with the P4Info beside it, or a P4 source.

    With none, it waits for a controller to push one. The options are those of `SwitchOptions`.
    """
    if p4info and not json:
        raise InputError(f"{p4info} needs the JSON that p4c wrote with it")
    for name in options.keys() - (known := {field.name for field in fields(SwitchOptions)}):
        raise InputError(unknown("option", name, sorted(known)))
    if json and not p4info:
        json, p4info = program_files(json)
    program = P4Program.read(json, p4info) if json and p4info else None
    arguments = choose(kind, "local").switch, SwitchOptions(**options), program
    with shared_worker().open("hire.testbed.switches.managed:alone", *arguments) as remote:
        switch = BareSwitch(remote)
        try:
            yield switch
        finally:
            switch.finish()
