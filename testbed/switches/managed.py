"""A switch under test, on the worker's side: all that a `BareSwitch` asks of it."""

import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from finsy.p4schema import P4SchemaCache
from finsy.proto import p4r

from hire.common.errors import HireError, InputError
from hire.controlplane.p4runtime.access import SwitchAccess
from hire.testbed.setups import SwitchKind
from hire.testbed.switches.builtin.externs import Register
from hire.testbed.switches.builtin.goals import coverage
from hire.testbed.switches.builtin.narration import narrate
from hire.testbed.switches.client import Client
from hire.testbed.switches.codec import EntryCodec, counter_value
from hire.testbed.switches.coverage import Coverage
from hire.testbed.switches.entries import CounterValue, Entry, P4RuntimeError, TableEntry
from hire.testbed.switches.expecting import Arrivals
from hire.testbed.switches.options import P4Program, SwitchOptions, check_number
from hire.testbed.switches.p4info import named, parse_p4info
from hire.testbed.switches.relay import TcpRelay
from hire.testbed.switches.restartable import RestartableSwitch
from hire.testbed.switches.trace import Trace
from hire.testbed.switches.twin import replay

_BMV2_GREETING = re.compile(r"^(Calling target program-options|Server listening|Adding interface).*\n", re.M)
_Taken = tuple[list[tuple[int, bytes]], str]
_KEPT_IN_A_NETWORK = 16_384
"""Frames that wait for the test at each switch of a network, whose hosts may never stop sending."""


class ManagedSwitch:
    """A switch of either kind, with its program, its log and the frames that wait for the test."""

    def __init__(
        self,
        name: str,
        kind: SwitchKind,
        folder: Path,
        options: SwitchOptions,
        program: P4Program | None,
        transmit: Callable[[int, bytes], None] | None = None,
        interfaces: Mapping[int, str] | None = None,
    ) -> None:
        self.name = name
        self.options = options
        self.socket = folder / f"{name}.sock"
        self.address = f"unix:{self.socket}"
        self._program = program
        self._arrivals: Arrivals[int] = Arrivals(_KEPT_IN_A_NETWORK if transmit else None)
        self.keep = self._arrivals.put
        access = {"address": self.address, "device-id": options.device_id, "ports": {}}
        self.device = RestartableSwitch(
            kind, SwitchAccess.model_validate(access), transmit or self.keep, interfaces, options
        )
        self.inject = self.device.receive
        self._relay = None if options.grpc_port is None else TcpRelay(options.grpc_port, self.socket)
        self._running = AsyncExitStack()
        self._connection: Client | None = None
        self._printed = 0

    async def start(self) -> None:
        """It starts with its program, if it has one, and no entries."""
        if self._connection:
            return
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.device.stop)
            await self.device.start()
            client = Client(f"unix:{self.socket}", self.options.device_id)
            stack.push_async_callback(client.close)
            if self._program:
                await self._push(client, self._program)
                await self.device.drain()  # until its packet stream is open, BMv2 loses what it sends
            if self._relay:
                self.address = (await stack.enter_async_context(self._relay)).address()
            self._running, self._connection = stack.pop_all(), client

    async def stop(self) -> None:
        self._connection = None
        await self._running.aclose()

    async def _push(self, client: Client, program: P4Program) -> None:
        p4info = parse_p4info(program.p4info, program.p4info_name, self.device.log.warn)
        config = p4r.ForwardingPipelineConfig(p4info=p4info, p4_device_config=program.json)
        # With its own cookie, a finsy controller sees that its program runs, and keeps the entries.
        key = p4info.SerializeToString(deterministic=True)
        config.cookie.cookie = P4SchemaCache.compute_cookie(key, program.json)
        try:
            await client.push(config)
        except P4RuntimeError as error:
            raise InputError(f"{program.json_name} with {program.p4info_name}: {error}") from None

    @property
    def _client(self) -> Client:
        if self._connection is None:
            raise HireError(f"{self.name} is stopped")
        return self._connection

    def describe(self) -> tuple[str, str, SwitchOptions]:
        return self.name, self.address, self.options

    async def write_entries(self, kind: str, entries: Sequence[Entry]) -> None:
        """`kind` is insert, modify or delete. If one entry does not fit the program, none is written."""
        codec = EntryCodec(await self._client.p4info())
        updates = [codec.update(kind, entry) for entry in entries]
        await self._client.write(updates, lambda index: f"{self.name} would not {kind} {entries[index]}")

    async def entries(self, table: str) -> list[TableEntry]:
        codec = EntryCodec(await self._client.p4info())
        wanted = p4r.TableEntry(table_id=codec.table(table).preamble.id, counter_data=p4r.CounterData())
        return [
            codec.plain(each.table_entry) for each in await self._client.read(p4r.Entity(table_entry=wanted))
        ]

    async def counter(self, name: str, index: int | None) -> CounterValue | list[CounterValue]:
        p4info = await self._client.p4info()
        info: Any = named("counter", name, [*p4info.counters, *p4info.direct_counters])
        if info in p4info.direct_counters[:]:
            raise InputError(
                f"{info.preamble.name} is a direct counter: see `counter` in its table's entries"
            )
        wanted = p4r.CounterEntry(counter_id=info.preamble.id)
        if index is not None:
            check_number(f"an index of {info.preamble.name}", index, 0, info.size - 1)
            wanted.index.index = index
        await self.settle()
        found = await self._client.read(p4r.Entity(counter_entry=wanted))
        values = [counter_value(entity.counter_entry.data) for entity in found]
        return values if index is None else values[0]

    async def p4info_message(self) -> bytes:
        return (await self._client.p4info()).SerializeToString()

    async def write_messages(self, updates: Sequence[bytes], requests: Sequence[bytes]) -> None:
        """Serialised `Update`s, after serialised `StreamMessageRequest`s."""
        if requests:
            await self.settle()
            await self._client.tell([p4r.StreamMessageRequest.FromString(each) for each in requests])
        if updates:
            await self._client.write([p4r.Update.FromString(each) for each in updates])

    async def read_messages(self, wanted: Sequence[bytes]) -> list[bytes]:
        found = await self._client.read(*map(p4r.Entity.FromString, wanted))
        return [entity.SerializeToString() for entity in found]

    def send(self, port: int, frame: bytes) -> None:
        self.inject(port, frame)

    async def settle(self) -> None:
        """Waits until the switch has dealt with every frame, if it has a program to do that with."""
        with suppress(P4RuntimeError):
            if self._connection and not self._program:
                await self._connection.p4info()
            await self.device.drain()

    def take(self, timeout_s: float | None) -> _Taken | Awaitable[_Taken]:
        """The kept frames, after waiting for one or, with None, until the switch is idle; and `new_log`."""
        if timeout_s is not None and (frames := self._arrivals.take_now()):
            return frames, self.new_log()
        return self._wait_and_take(timeout_s)

    async def _wait_and_take(self, timeout_s: float | None) -> _Taken:
        if timeout_s is None:
            await self.settle()
        return await self._arrivals.take(timeout_s), self.new_log()

    def new_log(self) -> str:
        """The lines that have not been asked for yet."""
        text = self.device.log.read(self._printed)
        self._printed += len(text)
        return _BMV2_GREETING.sub("", text.decode(errors="replace")) if text else ""

    def log(self) -> str:
        return self.device.log.read().decode(errors="replace")

    def _register(self, name: str, index: int | None) -> Register:
        registers = self.device.registers
        if registers is None:
            raise HireError(
                "registers need a running built-in switch: BMv2 does not serve them over P4Runtime"
            )
        name = named("register", name, registers, str)
        if index is not None:
            check_number(f"an index of {name}", index, 0, registers[name].size - 1)
        return registers[name]

    def register(self, name: str, index: int | None) -> int | dict[int, int]:
        cells = self._register(name, index).cells
        return dict(sorted(cells.items())) if index is None else cells.get(index, 0)

    def set_register(self, name: str, index: int, value: int) -> None:
        register = self._register(name, None)
        check_number(f"an index of {name}", index, 0, register.size - 1)
        check_number(f"a value of {name}", value, 0, register.mask)
        register.write(index, value)

    async def trace(self, port: int, frame: bytes) -> Trace:
        return (await self._replay([(port, frame)]))[0]

    async def _replay(self, frames: list[tuple[int, bytes]]) -> list[Trace]:
        registers = self.device.registers
        recordings = await replay(self._client, registers or {}, frames)
        caveat = ""
        if registers is None:
            caveat = "replayed on the built-in switch, with BMv2's present entries"
            caveat += " and registers at 0" if recordings[0].program.registers else ""
        return [narrate(each, self.name, self.options.cpu_port, caveat) for each in recordings]

    async def recent_traces(self) -> list[Trace]:
        """What became of the last frames, or nothing if that cannot be told."""
        if recorder := self.device.recorder:
            return [narrate(each, self.name, self.options.cpu_port) for each in recorder.recent]
        with suppress(HireError):
            if received := list(self.device.received or ()):
                traces = await self._replay([(port, frame) for _, port, frame in received])
                return [replace(trace, at_ns=each[0]) for trace, each in zip(traces, received, strict=True)]
        return []

    def coverage(self) -> list[Coverage]:
        recorder = self.device.recorder
        return [coverage(*each) for each in recorder.reached.items()] if recorder else []


@asynccontextmanager
async def alone(
    kind: SwitchKind, options: SwitchOptions, program: P4Program | None
) -> AsyncIterator[ManagedSwitch]:
    with tempfile.TemporaryDirectory(prefix="hire-") as folder:
        switch = ManagedSwitch("switch", kind, Path(folder), options, program)
        await switch.start()
        try:
            yield switch
        finally:
            await switch.stop()
