"""A replicated store with a fixed leader: under Harmonia, under HovercRaft, or on servers alone.

The leader decides each write against its own latest state, and logs the outcome. A follower applies entries
in order, holds those that come early, and asks for any that it missed. Repair has no timers: a client's
retransmission becomes a new entry that changes nothing, and acknowledging it acknowledges all before it.
Chunks of large values and sweeps are entries too, so that all replicas hold the same.
"""

from collections import deque

from hire.hosts.binding import Binding
from hire.hosts.server import TaskServer
from hire.hosts.snapshot import Snapshot
from hire.hosts.transport import Transport
from hire.p4src.wire import Address, Op, Packet, Status, newer
from hire.services.keyvalue.items import clock_ms
from hire.services.keyvalue.store import SWEEP_INTERVAL_S, WRITES, KeyValueStore

TERM = 1
LOG_ENTRIES = 65_536
REPAIR_ENTRIES = 48
"""Sent for one request, so as not to overflow a queue."""
WRITE, CHUNK, SWEEP = range(3)
"""The kinds of entry, in `flags`. A sweep has the leader's time in `request`."""


def write_quorum(implementation: str, replicas: int) -> int:
    """How many replicas have a write before it is acknowledged. Under Harmonia any may serve a read."""
    return replicas if implementation == "harmonia" else replicas // 2 + 1


class Replica(TaskServer):
    """One copy of the store: the leader if its index is 0, and otherwise a follower."""

    def __init__(self, binding: Binding, index: int, transport: Transport) -> None:
        super().__init__(binding, index, transport)
        self._leader, *self._followers = binding.servers
        self._harmonia = binding.implementation == "harmonia"
        self._fan_out = binding.switches[0] if binding.implementation == "hovercraft" else None
        self._acks_needed = write_quorum(binding.implementation, len(binding.servers)) - 1
        self._store = KeyValueStore()
        self._applied = 0
        self._written_under: dict[bytes, int] = {}
        """The switch's number for the last write of each key, since the last sweep."""
        self._swept_under: int | None = None
        """Its number for the last write before that sweep."""
        # A follower's own
        self._early: dict[int, Packet] = {}
        self._newest = self._asked_to = 0
        """The highest index that it has seen, and the last that it has asked for."""
        # The leader's own
        self._latest = KeyValueStore()
        self._log: deque[Packet] = deque(maxlen=LOG_ENTRIES)
        self._open: deque[tuple[Packet, Packet, Address | None]] = deque()
        self._matched = [0] * len(self._followers)
        self._numbered = self._completed = 0
        self._sweep_at = 0.0

    def load(self, data: Snapshot) -> None:
        self._store, self._latest = (
            KeyValueStore(data.records, data.outcomes, data.chunks) for _ in range(2)
        )

    def save(self) -> Snapshot:
        return self._store.snapshot()._replace(position=self._applied)

    def records_held(self) -> int:
        return self._store.size

    def tick(self, now: float) -> float | None:
        if self.index or not self._latest.needs_sweeps:
            return None
        if now >= self._sweep_at:
            self._sweep_at, now_ms = now + SWEEP_INTERVAL_S, clock_ms()
            if self._latest.has_garbage(now_ms):
                self._latest.sweep(now_ms)
                self._append(Packet(Op.APPEND, request=now_ms), SWEEP, None)
        return self._sweep_at

    def handle(self, packet: Packet, source: Address) -> None:
        if packet.op == Op.GET:
            self._read(packet, source)
        elif self.index:
            if packet.op == Op.APPEND:
                self._follow(packet)
        elif packet.op in WRITES:
            self._write(packet, source)
        elif packet.op == Op.SUBMIT:
            self._latest.stage(packet)
            self._append(packet, CHUNK, source)
        elif packet.op == Op.COLLECT:
            self.reply(self._latest.fetch(packet), source)
        elif packet.op == Op.COMMIT:
            self._commit(packet.version)
        elif packet.op == Op.ACK and packet.member < len(self._followers):
            self._matched[packet.member] = max(self._matched[packet.member], packet.version)
            self._commit(sorted(self._matched)[-self._acks_needed])
        elif packet.op == Op.MISSING and packet.member < len(self._followers):
            self._resend(packet.version, self._followers[packet.member], packet.stamp)

    def _read(self, packet: Packet, source: Address) -> None:
        written_under = self._written_under.get(packet.key, self._swept_under)
        safe = self._harmonia and (written_under is None or not newer(written_under, packet.stamp))
        if self.index and not safe:
            self.send(self._leader, packet._replace(origin=packet.origin or source))
        else:
            self.reply(self._store.read(packet), source)

    def _write(self, packet: Packet, source: Address) -> None:
        if self._harmonia:
            if not newer(packet.stamp, self._numbered):
                # Overtaken, or the switch was reset. Telling it what has completed brings it up to date.
                self.send(source, packet._replace(op=Op.STORED, status=Status.BUSY, stamp=self._completed))
                for follower, matched in zip(self._followers, self._matched, strict=True):
                    self._resend(matched + 1, follower)
                return
            self._numbered = packet.stamp
        self._append(self._latest.write(packet)[0], WRITE, source)

    def _append(self, answer: Packet, kind: int, source: Address | None) -> None:
        """Logs an entry. Once that is committed, the answer goes to `source`."""
        index = self._applied + len(self._open) + 1
        entry = answer._replace(
            op=Op.APPEND,
            origin=None,
            flags=kind,
            version=index,
            stamp=self._numbered if self._harmonia else TERM,
            slot=index % self.binding.slots if self._fan_out else 0,
        )
        self._log.append(entry)
        self._open.append((entry, answer, source))
        if not self._followers:
            self._commit(index)
        else:
            for address in [self._fan_out] if self._fan_out else self._followers:
                self.send(address, entry)

    def _commit(self, index: int) -> None:
        while self._open and self._applied < index:
            entry, answer, source = self._open.popleft()
            self._apply(entry)
            self._completed = entry.stamp
            if source and entry.flags == CHUNK:
                self.reply(answer._replace(payload=b""), source)
            elif source:
                self.send(source, answer._replace(op=Op.STORED if self._harmonia else Op.REPLY))

    def _resend(self, first: int, follower: Address, count: int = REPAIR_ENTRIES) -> None:
        if self._log and (start := first - self._log[0].version) >= 0:
            for position in range(start, min(start + count, len(self._log))):
                self.send(follower, self._log[position])

    def _follow(self, entry: Packet) -> None:
        if entry.version <= self._applied:
            self._acknowledge(entry)
        elif entry.version <= self._applied + LOG_ENTRIES:
            self._early[entry.version] = entry
        while due := self._early.pop(self._applied + 1, None):
            self._apply(due)
            self._acknowledge(due)
        # A resent entry that comes early asks for nothing, or each repair would set off many more.
        if self._early and (entry.version > self._newest or self._applied >= self._asked_to):
            self._ask_for_gap()
        self._newest = max(self._newest, entry.version)

    def _ask_for_gap(self) -> None:
        """The request has the first index in `version`, and the number of entries in `stamp`."""
        first = self._applied + 1
        count = next((n for n in range(REPAIR_ENTRIES) if first + n in self._early), REPAIR_ENTRIES)
        self._asked_to = self._applied + count
        self.send(self._leader, Packet(Op.MISSING, member=self.index - 1, version=first, stamp=count))

    def _acknowledge(self, entry: Packet) -> None:
        self.send(
            self._fan_out or self._leader, entry._replace(op=Op.ACK, member=self.index - 1, payload=b"")
        )

    def _apply(self, entry: Packet) -> None:
        """Comes to the outcome that the leader came to."""
        if entry.flags == CHUNK:
            self._store.stage(entry)
        elif entry.flags == SWEEP:
            self._store.sweep(entry.request)
            self._written_under.clear()
            self._swept_under = entry.stamp
        elif self._store.write(entry, entry.status)[1] and self._harmonia:
            self._written_under[entry.key] = entry.stamp
        self._applied += 1
