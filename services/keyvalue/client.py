"""The client of caches, coordinators and replicators."""

import hashlib
import struct
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

from hire.common.errors import HireError, InputError
from hire.hosts.binding import Binding
from hire.hosts.client import Client, NoAnswerError, Outgoing, Site
from hire.hosts.names import client_class
from hire.p4src.wire import KEY_BYTES, MAX_PROBES, NO_VERSION, VALUE_BYTES, Op, Packet, Spread, Status, spread

INTEGER = struct.Struct("!q")
Key = str | bytes


class FullError(HireError):
    """The switches have no free slot near where this key belongs."""


def as_bytes(text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes):
        raise InputError(f"{text!r} is neither text nor bytes")
    return text.encode() if isinstance(text, str) else text


def as_value(value: str | bytes) -> bytes:
    content = as_bytes(value)
    if len(content) > VALUE_BYTES:
        raise InputError(f"a value holds at most {VALUE_BYTES} bytes, not {len(content)}")
    return content


def wire_key(key: Key) -> bytes:
    """A short key travels as it is, so that it can be read in a capture. Any other travels as its hash."""
    raw = as_bytes(key)
    if len(raw) <= KEY_BYTES and not raw.endswith(b"\0"):
        return raw.ljust(KEY_BYTES, b"\0")
    return hashlib.blake2b(raw, digest_size=KEY_BYTES).digest()


def _pack_integer(number: int) -> bytes:
    if not isinstance(number, Integral) or not -(2**63) <= number < 2**63:
        raise InputError(f"{number!r} is not a 64-bit integer")
    return INTEGER.pack(number)


def _integer(reply: Packet) -> int:
    if reply.version and reply.size != INTEGER.size:
        raise InputError(f"the key holds {reply.content!r}, which is not an 8-byte integer")
    return int(INTEGER.unpack_from(reply.value)[0])


class KeyRouter:
    """Decides where a client's packets go in one instance. By default, to its first switch or server."""

    computes = False
    """Whether its switches take ADD and SWAP."""
    forgets_writers = False
    """Whether only a key's last writer is remembered, so that a repeated write may not be recognised."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding

    def route(self, packet: Packet, probe: int) -> Outgoing:
        """`probe` is how many slots have been found taken by other keys."""
        hashes = spread(packet.key)
        server = self.server_of(hashes)
        if not self.binding.switches:
            return self.binding.servers[server], packet
        slot = (hashes.slot + probe) % self.binding.slots
        return self.to_switch(packet._replace(member=server, slot=slot), hashes)

    def server_of(self, hashes: Spread) -> int:
        return 0

    def to_switch(self, packet: Packet, hashes: Spread) -> Outgoing:
        return self.binding.switches[0], packet

    def learn(self, packet: Packet, reply: Packet) -> None:
        """Hears the reply to each call."""

    def write_back(self, packet: Packet, reply: Packet) -> Outgoing | None:
        """What must be acknowledged before the reply counts, if another copy may still be older."""
        return None


class KeyValue(Client):
    """A client of keys and values. A service's subclass names its `router`."""

    router: ClassVar[type[KeyRouter]] = KeyRouter

    def __init__(self, binding: Binding, site: Site, **options: Any) -> None:
        super().__init__(binding, site, **options)
        self._router = self.router(binding)
        self._forgetful_tries: list[int] = []
        """The instance of each try of the last request that went to one that forgets writers."""

    def get(self, key: Key) -> bytes | None:
        reply = self._call(Packet(Op.GET, key=wire_key(key)))
        return reply.content if reply.version else None

    def put(self, key: Key, value: str | bytes) -> None:
        content = as_value(value)
        while self._call(Packet(Op.PUT, key=wire_key(key), size=len(content), value=content)).status:
            pass

    def compare_and_set(self, key: Key, expected: str | bytes | None, value: str | bytes) -> bool:
        """Writes only if the key holds `expected`; None stands for a key that was never written."""
        wanted, content = None if expected is None else as_bytes(expected), as_value(value)
        return bool(
            self._update(
                self._call(Packet(Op.GET, key=wire_key(key))),
                key,
                lambda held: content if (held.content if held.version else None) == wanted else None,
            )
        )

    def add(self, key: Key, amount: int = 1) -> int:
        """Adds to an 8-byte integer, which starts at 0 and wraps around. Returns the sum."""

        def total(held: Packet) -> bytes:
            return ((_integer(held) + amount) % 2**64).to_bytes(8)

        done = self._compute(Op.ADD, key, _pack_integer(amount), total)
        assert done is not None
        return _integer(done)

    def swap(self, key: Key, expected: int, new: int) -> bool:
        """Compare-and-swap on an 8-byte integer."""
        operands = _pack_integer(new) + _pack_integer(expected)
        return bool(
            self._compute(
                Op.SWAP, key, operands, lambda held: operands[:8] if _integer(held) == expected else None
            )
        )

    def _compute(
        self, op: Op, key: Key, operands: bytes, change: Callable[[Packet], bytes | None]
    ) -> Packet | None:
        """A switch that computes does it at once. Otherwise, or if it lacks the key, the client does."""
        if not self._switch_computes:
            return self._update(self._call(Packet(Op.GET, key=wire_key(key))), key, change)
        reply = self._call(Packet(op, key=wire_key(key), value=operands))
        return reply if reply.status == Status.OK else self._update(reply, key, change)

    def _update(self, held: Packet, key: Key, change: Callable[[Packet], bytes | None]) -> Packet | None:
        """Read, modify, write if nobody else has. None if `change` declines."""
        while (content := change(held)) is not None:
            expected = held.version
            held = self._call(
                Packet(Op.PUT_IF, key=wire_key(key), version=expected, size=len(content), value=content)
            )
            if held.status == Status.OK:
                return held
            if self._may_have_held(expected, content, held):
                raise NoAnswerError(
                    "the reply was lost and others have written since; the write may have held"
                )
        return None

    def _may_have_held(self, expected: int, content: bytes, refusal: Packet) -> bool:
        """Whether an earlier try of a refused write may have been applied, and then forgotten."""
        tries = self._forgetful_tries
        moved = any(instance != self.binding.instance for instance in tries)
        if refusal.version == expected + 1:
            # A head knows the last writer, but a replica that another's packet brought up to date does not.
            return moved and refusal.content == content
        return (moved or len(tries) > 1) and refusal.version > expected

    def _call(self, packet: Packet) -> Packet:
        probe, instance = 0, self.binding.instance
        self._forgetful_tries.clear()

        def build() -> Outgoing:
            nonlocal probe, instance
            if instance != self.binding.instance:
                probe, instance = 0, self.binding.instance
            if self._router.forgets_writers:
                self._forgetful_tries.append(instance)
            if packet.op in (Op.ADD, Op.SWAP) and not self._switch_computes:
                # It has just moved. This write cannot hold, but it is told the outcome if the first try did.
                return self._router.route(packet._replace(op=Op.PUT_IF, version=NO_VERSION), probe)
            return self._router.route(packet, probe)

        while (reply := self.exchange(build)).status == Status.OCCUPIED:
            probe += 1
            self._forgetful_tries.clear()
            if probe >= min(MAX_PROBES, self.binding.slots):
                if packet.op == Op.GET:
                    return Packet(Op.REPLY)
                raise FullError(
                    f"{self.binding.name} is full: it has {self.binding.slots} slots; ask for more sram"
                )
        if outgoing := self._router.write_back(packet, reply):
            try:
                self.exchange(self.fixed(outgoing))
            except NoAnswerError:
                if self.binding.instance == instance:
                    raise
                return reply  # the new instance has no older copy
        self._router.learn(packet, reply)
        return reply

    @property
    def _switch_computes(self) -> bool:
        return self._router.computes and bool(self.binding.switches)

    def _moved(self) -> None:
        """The new instance may be of another service, whose router then takes over."""
        self._router = getattr(client_class(self.binding), "router", self.router)(self.binding)
