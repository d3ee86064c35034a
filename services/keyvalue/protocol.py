"""How a client reads and writes one key, through losses and moves.

An operation is a generator: it yields the requests that it needs answered, and is sent their replies. So
several can share one client's window.
"""

import secrets
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from hire.common.errors import HireError, InputError
from hire.hosts.binding import Binding
from hire.hosts.client import Client, NoAnswerError, Outgoing, Site
from hire.hosts.names import client_class
from hire.p4src.wire import NO_VERSION, SMALL_PAYLOAD_BYTES, Op, Packet, Status
from hire.services.keyvalue.items import BLOB_ID_BYTES, CHUNK_BYTES, Blob, Item, decode, encode, is_live
from hire.services.keyvalue.routing import KeyRouter
from hire.services.keyvalue.store import CAPACITY_BYTES

T = TypeVar("T")
Request = Callable[[], Outgoing]
Operation = Generator[list[Request], list[Packet], T]
Change = Callable[[Item | None], tuple[Item | None, T]]
"""From what a key holds to what it is to hold, and the result. It may be called more than once."""
NO_SLOT = -1
"""As a probe: all slots that the key may have in a chain hold other keys."""
TAKE_OVER = 1
"""In a write's `flags`, as in chain.p4."""


class FullError(HireError):
    """The switches have no free slot near where this key belongs, or its store has no room."""


class Answer(NamedTuple):
    """The reply to a call, and what the call learned on its way."""

    reply: Packet
    instance: int
    """The one that was asked first. Versions and probes mean nothing to any other."""
    probe: int = 0
    forgetful_tries: tuple[int, ...] = ()
    """The instance of each try that may have been applied by one that forgets writers."""
    takeovers: int | None = None
    """If the slot is a dead key's: how many takeovers the chain's head had counted."""


def _peek(key: bytes) -> Packet:
    """A write that never holds. Its refusal is a read from where writes are decided."""
    return Packet(Op.PUT_IF, key=key, version=NO_VERSION)


def _resting_on(basis: Answer, key: bytes) -> Packet:
    """A write of the key, on the condition that the record is still as in `basis`."""
    flags, stamp = (0, 0) if basis.takeovers is None else (TAKE_OVER, basis.takeovers)
    return Packet(Op.PUT_IF, key=key, version=basis.reply.version, flags=flags, stamp=stamp)


def _may_have_held(before: Packet, write: Packet, refusal: Answer) -> bool:
    """Whether an earlier try of a refused write may have been applied, and then forgotten."""
    now, tries = refusal.reply, refusal.forgetful_tries
    if all(instance == now.instance for instance in tries):
        # With no takeover so far, a slot that another key has was never this one's.
        was_ours = now.status != Status.OCCUPIED or now.stamp > 0
        return len(tries) > 1 and was_ours and now.version > before.version + 1
    if now.version == before.version + 1:
        # A head knows the last writer, but a replica that another's packet brought up to date does not.
        return decode(now) == decode(write._replace(version=now.version))
    # A key that has lost its slot may have a lower version than before.
    return now.version > before.version or decode(now) != decode(before)


class KeyProtocol(Client):
    """The operations of which a key-value client is made. Their keys are as on the wire."""

    router: ClassVar[type[KeyRouter]] = KeyRouter

    def __init__(self, binding: Binding, site: Site, **options: Any) -> None:
        super().__init__(binding, site, **options)
        self._router = self.router(binding)
        self._idle_writers: list[Iterator[int]] = []
        """Request numbers, each under a client id of its own: a store allows an id one write at a time."""

    def _run(self, operation: Operation[T]) -> T:
        """The short way for one operation alone."""
        began = time.perf_counter()
        self._follow()
        try:
            requests = next(operation)
            while True:
                requests = operation.send(self.exchange_all(requests, sparing=True))
                self._follow()
        except StopIteration as end:
            self._observe(time.perf_counter() - began)
            return cast(T, end.value)

    def _run_all(self, operations: Iterable[Operation[T]], batch: int) -> list[T]:
        """Their results in order. The operations of each batch take their steps together."""
        results: dict[int, T] = {}
        numbered = enumerate(operations)
        while due := [(number, operation, None) for number, operation in islice(numbered, batch)]:
            self._finish(due, results)
        return [results[number] for number in range(len(results))]

    def _finish(self, due: list[tuple[int, Operation[T], Any]], results: dict[int, T]) -> None:
        began = time.perf_counter()
        while due:
            self._follow()
            asking = []
            for number, operation, replies in due:
                try:
                    asking.append((number, operation, operation.send(replies)))
                except StopIteration as end:
                    results[number] = end.value
                    self._observe(time.perf_counter() - began)
            requests = (request for *_, asked in asking for request in asked)
            answers = iter(self.exchange_all(requests, sparing=True))
            due = [
                (number, operation, list(islice(answers, len(asked)))) for number, operation, asked in asking
            ]

    def _put(self, key: bytes, item: Item) -> Operation[None]:
        while True:
            write = yield from self._prepare(Packet(Op.PUT, key=key), item)
            answer = yield from self._call(write)
            if answer.probe == NO_SLOT and (vacancy := (yield from self._find_vacancy(key))):
                answer = yield from self._call(encode(item, _resting_on(vacancy, key)), vacancy)
            if answer.reply.status == Status.OK:
                return

    def _update(self, key: bytes, change: Change[T], fetch: bool, held: Answer | None = None) -> Operation[T]:
        """Read, modify, and write if nobody else has. Unless `fetch`, `change` sees a blob and not its bytes.

        Whoever finds an item expired deletes it before saying so. Otherwise a write that was prepared before
        the deadline could bring it back.
        """
        while True:
            held = held or (yield from self._call(Packet(Op.GET, key=key)))
            stored = decode(held.reply)
            seen = None if stored and stored.expired else stored
            if fetch and seen and isinstance(seen.content, Blob):
                if (content := (yield from self._fetch(key, seen.content))) is None:
                    # A switch may name the old blob for good, if the writer of the new one died unanswered.
                    held = yield from self._call(_peek(key))
                    continue
                seen = seen._replace(content=content)
            item, result = change(seen)
            if item is stored:
                return result
            changed = item != seen
            if item and seen and stored and seen is not stored and item.content == seen.content:
                item = item._replace(content=stored.content)
            if item == stored:
                return result
            if held.probe == NO_SLOT and not (held := (yield from self._find_vacancy(key))):
                continue
            write = yield from self._prepare(_resting_on(held, key), item)
            before, held = held.reply, (yield from self._call(write, held))
            if held.reply.status == Status.OK:
                return result
            if changed and _may_have_held(before, write, held):
                raise NoAnswerError(
                    "the reply was lost and others have written since; the write may have held"
                )
            if held.reply.status == Status.OCCUPIED:
                held = None

    def _find_vacancy(self, key: bytes) -> Operation[Answer | None]:
        """The slot of a deleted or expired key, for a key that has none. None if it must look again.

        Two clients that took different slots for one key would split it. So the head counts takeovers, and
        allows one only if there has been none since it showed that the key is in none of its slots.
        """
        router, peek = self._router, _peek(key)
        if not router.probes:
            return None

        def build(probe: int) -> Outgoing:
            return self._router.route(peek if self._router is router else Packet(Op.GET, key=key), probe)

        replies = yield [partial(build, probe) for probe in range(router.probes)]
        if self._router is not router or any(reply.status != Status.OCCUPIED for reply in replies):
            return None
        for probe, reply in enumerate(replies):
            if not is_live(reply):
                takeovers = min(reply.stamp for reply in replies)
                return Answer(encode(None, reply), reply.instance, probe, takeovers=takeovers)
        raise FullError(f"{self.binding.name} is full: it has {self.binding.slots} slots; ask for more sram")

    def _prepare(self, write: Packet, item: Item | None) -> Operation[Packet]:
        """The write with this item in it. Content that no switch can hold is first staged at the store."""
        if item and isinstance(item.content, bytes) and item.length > SMALL_PAYLOAD_BYTES:
            self.check_length(item.length)
            blob = Blob(secrets.token_bytes(BLOB_ID_BYTES), item.length)
            chunks = (item.content[start : start + CHUNK_BYTES] for start in count(0, CHUNK_BYTES))
            yield [
                self._to_store(Packet(Op.SUBMIT, key=write.key, value=name, payload=chunk))
                for name, chunk in zip(blob.chunk_names(), chunks, strict=False)
            ]
            item = item._replace(content=blob)
        return encode(item, write)

    def check_length(self, length: int) -> None:
        """Raises unless the composite takes a value of so many bytes."""
        if length > (limit := self._router.max_value_bytes):
            reason = "; a cache holds larger ones" if limit < KeyRouter.max_value_bytes else ""
            raise InputError(
                f"a value of {self.binding.name} holds at most {limit:,} bytes, not {length:,}{reason}"
            )

    def _fetch(self, key: bytes, blob: Blob) -> Operation[bytes | None]:
        """None if the blob has been replaced and is gone."""
        replies = yield [
            self._to_store(Packet(Op.COLLECT, key=key, value=name)) for name in blob.chunk_names()
        ]
        if any(reply.status != Status.OK for reply in replies):
            return None
        return b"".join(reply.payload for reply in replies)[: blob.length]

    def _to_store(self, packet: Packet) -> Request:
        return lambda: (self._router.store_of(packet.key), packet)

    def _call(self, packet: Packet, basis: Answer | None = None) -> Operation[Answer]:
        """Takes a request to its key's record. `basis` is the answer that a conditional write rests on."""
        if packet.op != Op.GET and self._router.forgets_writers:
            self._hold_while_closing()
        first = instance = self.binding.instance
        probe = basis.probe if basis and basis.instance == first else 0
        tries: list[int] = []
        numbered = packet

        def build() -> Outgoing:
            nonlocal probe, instance
            if instance != self.binding.instance:
                probe, instance = 0, self.binding.instance
            outdated = basis is not None and basis.instance != instance
            if outdated or (packet.op in (Op.ADD, Op.SWAP) and not self._switch_computes):
                # It has just moved. This write cannot hold, but it is told the outcome if the first try did.
                return self._router.route(numbered._replace(op=Op.PUT_IF, version=NO_VERSION, flags=0), probe)
            if self._router.forgets_writers:
                tries.append(instance)
            return self._router.route(numbered, probe)

        while True:
            if packet.op == Op.GET:
                (reply,) = yield [build]
            else:
                writer = self._writer()
                numbered = packet._replace(request=next(writer))
                (reply,) = yield [build]
                self._idle_writers.append(writer)
            if reply.status != Status.OCCUPIED:
                break
            if reply.instance != self.binding.instance:
                continue
            if not self._router.probes:
                raise FullError(
                    f"{self.binding.name} is full: its stores hold {CAPACITY_BYTES >> 20} MiB of values"
                )
            if basis and basis.instance == reply.instance:
                return Answer(reply, first, probe, tuple(tries))  # another key has taken the slot
            probe += 1
            if probe == self._router.probes:
                nothing = Packet(Op.REPLY, reply.instance, status=Status.CONFLICT)
                return Answer(nothing, first, NO_SLOT, tuple(tries))
        # Any older copy is brought up to the reply. An instance that has taken over since has none.
        router = self._router
        if reply.instance == self.binding.instance:
            if outgoing := router.write_back(packet, reply):
                yield [lambda: outgoing if self._router is router else self._router.route(packet, 0)]
            router.learn(packet, reply)
        return Answer(reply, first, probe, tuple(tries))

    def _writer(self) -> Iterator[int]:
        if self._idle_writers:
            return self._idle_writers.pop()
        return count((secrets.randbelow(2**32 - 1) + 1 << 32) + 1)

    @property
    def _switch_computes(self) -> bool:
        return self._router.computes and bool(self.binding.switches)

    def _moved(self) -> None:
        """The new instance may be of another service, whose router then takes over."""
        self._router = getattr(client_class(self.binding), "router", self.router)(self.binding)
