"""A composite's stores or replicas and their clients in one thread, with a seeded network and a set clock."""

import random
from collections import deque
from itertools import count
from types import SimpleNamespace

from hire.hosts.binding import Binding
from hire.hosts.client import Site, open_at
from hire.hosts.directory import Directory
from hire.hosts.names import named_class
from hire.hosts.snapshot import Snapshot, merge
from hire.p4src.wire import Packet

CACHE = "hire.services.cache.client:CacheClient", "store"
REPLICAS = "hire.services.keyvalue.client:KeyValue", "replica"


class Stores:
    """The composite `a/x` in a server flavor. Packets move while a client waits for one."""

    def __init__(self, folder, monkeypatch, kind=CACHE, servers=2):
        self.now_ms = 1_700_000_000_000
        self.loss = self.duplication = 0
        self.reordering = True
        self.lose = lambda packet: False
        """Sees each packet that is sent."""
        self.servers = {}
        self._directory = Directory(folder)
        self.site = Site(self._directory, None, lambda _: self._transport(("10.0.1.1", len(self._inboxes))))
        self._draw = random.Random(0)
        self._in_flight = []
        self._inboxes = {}
        self._instances = count(1)
        monkeypatch.setattr("hire.services.keyvalue.items.time", self)
        self._waited_s = 0
        monkeypatch.setattr("hire.hosts.client.time", self)
        self.move(kind, servers)

    def time_ns(self):
        return self.now_ms * 10**6

    def monotonic(self):
        """Runs only while a client waits in vain."""
        return self._waited_s

    def move(self, kind, servers):
        saved = [Snapshot.from_json(server.save().as_json()) for server in self.servers.values()]
        addresses = [(f"10.0.0.{index + 1}", 20000) for index in range(servers)]
        binding = Binding("a/x", "server", *kind, next(self._instances), 7, 0, [], addresses, [], {})
        self.servers = {}
        for index, address in enumerate(addresses):
            self.servers[address] = named_class(binding.program)(binding, index, self._transport(address))
            self.servers[address].load(merge(saved))
        self._directory.publish(binding)
        self._directory.edition = lambda _: binding.instance

    def open(self):
        return open_at(self.site, "a/x")

    def wait(self, seconds):
        """Lets whole seconds pass, with a sweep in each."""
        for _ in range(seconds):
            self.now_ms += 1000
            for server in self.servers.values():
                server.tick(self.now_ms / 1000)
            self._deliver()

    def _transport(self, own):
        inbox = self._inboxes[own] = deque()

        def send(address, payload):
            if not self.lose(Packet.unpack(payload)) and self._draw.random() >= self.loss:
                self._in_flight += [(address, payload, own)] * (1 + (self._draw.random() < self.duplication))

        def receive(timeout):
            self._deliver()
            self._waited_s += 0 if inbox else timeout + 0.001
            return inbox.popleft() if inbox else None

        return SimpleNamespace(send=send, receive=receive, close=inbox.clear)

    def _deliver(self):
        while self._in_flight:
            place = self._draw.randrange(len(self._in_flight)) if self.reordering else 0
            address, payload, source = self._in_flight.pop(place)
            if address in self.servers:
                self.servers[address].take(payload, source)
            else:
                self._inboxes[address].append((payload, source))
