"""Keeps one switch's entries equal to what is wanted of it."""

import asyncio
from collections.abc import Hashable

from hire.controlplane.p4runtime.codec import Codec
from hire.controlplane.p4runtime.entries import INSTANCE_TABLES, Update, phases
from hire.controlplane.p4runtime.session import Session, SwitchError
from hire.p4src.tables import Entries, Key

BATCH = 256
"""Errors travel as gRPC metadata, which has room for the details of about this many."""


class RefusedError(SwitchError):
    """The switch answered, and said no."""

    def __init__(self, switch: int, message: str) -> None:
        super().__init__(message)
        self.switch = switch


class SwitchReconciler:
    """The writer of one switch's entries. Each owner says what it wants, and the switch gets the union.

    So what several owners want, such as a shared context, comes with the first and goes with the last.
    """

    def __init__(self, switch: int, name: str, codec: Codec) -> None:
        self.switch = switch
        self.name = name
        self.codec = codec
        self.session: Session | None = None
        self.wanted: dict[Hashable, Entries] = {}
        self.actual: Entries | None = None
        """What the switch is known to hold. None means that it must be read."""
        self.written = 0
        self.unclaimed = 0
        """Updates of instances that no round has counted yet. Any sync may write another's."""
        self.behind = asyncio.Event()
        """Set it to have a change written soon, without waiting for that."""
        self._refusals: dict[Key, str] = {}
        self._lock = asyncio.Lock()

    @property
    def desired(self) -> Entries:
        desired: Entries = {}
        for entries in self.wanted.values():
            desired |= entries
        return desired

    def connected(self) -> Session:
        if self.session is None:
            raise SwitchError(f"{self.name} is not connected")
        return self.session

    async def read(self) -> Entries:
        return await self.connected().read_entries(self.codec)

    async def sync(self, owner: Hashable = None, reread: bool = False) -> None:
        """Writes the difference.

        Raises `RefusedError` if some entry of `owner` is then still missing.
        """
        async with self._lock:
            wanted = self.wanted.get(owner, {})
            from_memory = self.actual is not None and not reread
            await self._write_difference(reread)
            if self._refusals and from_memory:
                # Someone else may have changed the switch, which is no fault of the entries.
                await self._write_difference(reread=True)
            for key in wanted:
                if key in self._refusals:
                    cause = self._refusals[key]
                    raise RefusedError(self.switch, f"{self.name} refused an entry in {key.table} ({cause})")

    async def _write_difference(self, reread: bool) -> None:
        # Until every write is answered, the switch's state is not known.
        actual, self.actual = self.actual, None
        session = self.connected()
        if actual is None or reread:
            actual = await self.read()
        self._refusals.clear()
        closing, *others, opening = phases(actual, self.desired)
        await self._write(session, closing, actual)
        if self._refusals:
            raise SwitchError(f"{self.name} would not stop admitting an instance")
        for phase in others:
            await self._write(session, phase, actual)
        # An instance that is not whole admits nothing.
        for entries in self.wanted.values() if self._refusals else ():
            if not self._refusals.keys().isdisjoint(entries):
                opening = [update for update in opening if update.key not in entries]
        await self._write(session, opening, actual)
        if session is self.session and not self._refusals:
            self.actual = actual

    async def _write(self, session: Session, updates: list[Update], actual: Entries) -> None:
        for start in range(0, len(updates), BATCH):
            batch = updates[start : start + BATCH]
            refused = await session.write(self.codec.encode(batch))
            self.written += len(batch) - len(refused)
            for position, (key, _, new) in enumerate(batch):
                if position in refused:
                    self._refusals[key] = refused[position]
                    continue
                self.unclaimed += key.table in INSTANCE_TABLES
                if new is None:
                    del actual[key]
                else:
                    actual[key] = new
