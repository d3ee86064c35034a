"""The loads that a benchmark's clients put on a composite. Each checks every answer that it gets."""

import random
from abc import ABC, abstractmethod
from collections import Counter
from itertools import accumulate, count
from typing import Any, ClassVar, NamedTuple

import numpy as np

ZIPF = 0.99
OWN_KEYS = 16
"""Keys that only one client writes, so that it knows what each must hold."""
WORK_MS = 1
HEADER_BYTES = 100
"""Roughly, of a packet."""
FEWEST_CALLS = 4
"""Of a collective: two to warm up and two timed, since the vote to stop travels in a call."""


class Orders(NamedTuple):
    """What one client is to do."""

    composite: str
    load: str
    rank: int
    clients: int
    seconds: float
    size: int
    """Bytes of a value or a vector, if the load has any."""
    keys: int
    seed: int


class Load(ABC):
    """One client's calls, each made as soon as the last has been answered."""

    about: ClassVar[str]
    """With `{size}` and `{keys}`."""
    unit: ClassVar[str]
    collective: ClassVar[bool] = False
    """Whether all clients take part in each call, which then counts once."""

    def __init__(self, client: Any, orders: Orders) -> None:
        self.client = client
        self.orders = orders
        self.random = random.Random(f"{orders.seed}/{orders.rank}")
        self.wrong = 0
        self.prepare()

    @staticmethod
    def amount(orders: Orders) -> float:
        """How much of `unit` one call a second makes."""
        return 1

    @staticmethod
    def bytes_to_servers(orders: Orders) -> int:
        """The least that a server flavor takes in, however short the timed seconds are."""
        return 0

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def call(self, go_on: bool) -> bool:
        """Makes one call. Returns `go_on` or, in a collective, whether all clients said so."""


class CacheReads(Load):
    about = "reads of {keys} keys with {size} values, by Zipf's law at 0.99"
    unit = "reads/s"

    @staticmethod
    def bytes_to_servers(orders: Orders) -> int:
        return orders.keys * (orders.size + HEADER_BYTES)

    def prepare(self) -> None:
        self._keys = range(self.orders.keys)
        self._weights = list(accumulate((key + 1) ** -ZIPF for key in self._keys))
        # The coldest first, since a write may take a slot in the switch.
        own = self._keys[::-1][self.orders.rank :: self.orders.clients]
        self.client.put_many({f"item{key}": self._value(key) for key in own})

    def _value(self, key: int) -> bytes:
        return (key.to_bytes(4, "little") * (self.orders.size // 4 + 1))[: self.orders.size]

    def call(self, go_on: bool) -> bool:
        (key,) = self.random.choices(self._keys, cum_weights=self._weights)
        self.wrong += self.client.get(f"item{key}") != self._value(key)
        return go_on


class _OwnKeys(Load):
    def prepare(self) -> None:
        self._keys = [f"c{self.orders.rank}k{key}" for key in range(OWN_KEYS)]
        self._held: dict[str, Any] = {}
        self._steps = count()


class Counters(_OwnKeys):
    about = "additions to counters"
    unit = "adds/s"

    def call(self, go_on: bool) -> bool:
        key = self.random.choice(self._keys)
        self._held[key] = self._held.get(key, 0) + 3
        self.wrong += self.client.add(key, 3) != self._held[key]
        return go_on


class Locks(_OwnKeys):
    about = "locks taken and released by compare-and-set"
    unit = "operations/s"

    def call(self, go_on: bool) -> bool:
        key = self.random.choice(self._keys)
        before = self._held.get(key)
        self._held[key] = "free" if before == "taken" else "taken"
        self.wrong += not self.client.compare_and_set(key, before, self._held[key])
        return go_on


class MostlyReads(_OwnKeys):
    about = "95 % reads and 5 % writes of {size} values"
    unit = "operations/s"
    writes = 0.05

    def call(self, go_on: bool) -> bool:
        key = self.random.choice(self._keys)
        if key not in self._held or self.random.random() < self.writes:
            self._held[key] = self.random.randbytes(self.orders.size)
            self.client.put(key, self._held[key])
        else:
            self.wrong += self.client.get(key) != self._held[key]
        return go_on


class MostlyWrites(MostlyReads):
    about = "90 % writes and 10 % reads of {size} values"
    writes = 0.9


class Calls(Load):
    about = f"calls that take a server {WORK_MS} ms"
    unit = "calls/s"

    def prepare(self) -> None:
        """Servers keep nothing between calls."""

    def call(self, go_on: bool) -> bool:
        payload = self.random.randbytes(8)
        self.wrong += self.client.call(payload, work_ms=WORK_MS).payload != payload
        return go_on


class Allreduce(Load):
    """Two vectors take turns, so that a stale sum shows. Their last number is the vote to go on."""

    about = "allreduce of {size} of float32"
    unit = "Mbit/s"
    collective = True
    TOLERANCE = 1e-4

    @staticmethod
    def amount(orders: Orders) -> float:
        return orders.size // 4 * 32 / 1e6

    @staticmethod
    def bytes_to_servers(orders: Orders) -> int:
        return FEWEST_CALLS * orders.clients * orders.size

    def prepare(self) -> None:
        shape = 2, self.orders.size // 4
        self._sums = np.zeros(shape)
        for rank in range(self.orders.clients):
            vectors = np.random.default_rng([self.orders.seed, rank]).standard_normal(shape, np.float32)
            self._sums += vectors
            if rank == self.orders.rank:
                self._own = vectors
        self._steps = count()

    def call(self, go_on: bool) -> bool:
        turn = next(self._steps) % 2
        self._own[turn, -1] = go_on
        total = self.client.allreduce(self._own[turn])
        self.wrong += not np.all(np.abs(total - self._sums[turn])[:-1] < self.TOLERANCE * self.orders.clients)
        return bool(round(total[-1]) == self.orders.clients)


class WordCount(Load):
    about = "sums by key, of {keys} words that every worker has"
    unit = "pairs/s"
    collective = True

    @staticmethod
    def amount(orders: Orders) -> float:
        return orders.keys * orders.clients

    @staticmethod
    def bytes_to_servers(orders: Orders) -> int:
        return FEWEST_CALLS * orders.clients * orders.keys * HEADER_BYTES

    def prepare(self) -> None:
        self._sums: Counter[str] = Counter()
        for rank in range(self.orders.clients):
            draw = random.Random(f"{self.orders.seed}/{rank}")
            counts = {f"word{key}": draw.randint(1, 1000) for key in range(self.orders.keys)}
            self._sums.update(counts)
            if rank == self.orders.rank:
                self._own = counts

    def call(self, go_on: bool) -> bool:
        totals = self.client.reduce(self._own | {"go on": int(go_on)})
        votes = totals.pop("go on")
        self.wrong += totals != dict(self._sums)
        return bool(votes == self.orders.clients)


LOADS: dict[str, type[Load]] = {
    load.__name__: load
    for load in (CacheReads, Counters, Locks, MostlyReads, MostlyWrites, Calls, Allreduce, WordCount)
}
