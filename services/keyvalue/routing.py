"""Where a key's packets go."""

import hashlib
from typing import ClassVar

from hire.common.errors import InputError
from hire.hosts.binding import Binding
from hire.hosts.client import Outgoing
from hire.p4src.wire import KEY_BYTES, Address, Packet, Spread, spread
from hire.services.keyvalue.items import MAX_VALUE_BYTES

Key = str | bytes


def as_bytes(text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes):
        raise InputError(f"{text!r} is neither text nor bytes")
    return text.encode() if isinstance(text, str) else text


def wire_key(key: Key) -> bytes:
    """A short key travels as it is, so that it can be read in a capture. Any other travels as its hash."""
    raw = as_bytes(key)
    if len(raw) <= KEY_BYTES and not raw.endswith(b"\0"):
        return raw.ljust(KEY_BYTES, b"\0")
    return hashlib.blake2b(raw, digest_size=KEY_BYTES).digest()


class KeyRouter:
    """Decides where a client's packets go in one instance. By default, to its first switch or server."""

    max_value_bytes: ClassVar[int] = MAX_VALUE_BYTES
    computes = False
    """Whether its switches take ADD and SWAP."""
    forgets_writers = False
    """Whether only a key's last writer is remembered, so that a repeated write may not be recognised."""
    probes = 0
    """How many slots a key tries in turn, if each stays with its key while that lives."""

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

    def store_of(self, key: bytes) -> Address:
        """The server that takes and gives the chunks of the key's blobs."""
        return self.binding.servers[self.server_of(spread(key))]

    def server_of(self, hashes: Spread) -> int:
        return 0

    def to_switch(self, packet: Packet, hashes: Spread) -> Outgoing:
        return self.binding.switches[0], packet

    def learn(self, packet: Packet, reply: Packet) -> None:
        """Hears the reply to each call."""

    def write_back(self, packet: Packet, reply: Packet) -> Outgoing | None:
        """What must be acknowledged before the reply counts, if another copy may still be older."""
        return None
