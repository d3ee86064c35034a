"""Concurrent key-value clients that record their calls, and the judgement of what they recorded."""

import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

from linearizability import UNKNOWN, Call, until, violations

import hire
from hire.p4src.wire import spread
from hire.services.keyvalue.client import FullError, wire_key

SLOTS = 63
"""Of an instance with 250 kB."""
KEYS = [key for key in map(str, range(999)) if spread(wire_key(key)).slot % SLOTS == 0][:3]
"""They share a slot, so they evict each other from a cache and make a chain probe."""
COUNTER = KEYS[0]
READS = 0.55
"""The share of calls that are reads."""
LENGTHS = [0, 0, 100, 2500]
"""To which values are filled: in the header, in a payload, and in chunks. A coordinator takes no chunks."""
TTLS_S = [0.005, 0.05, 0.5]
ROUNDING_S = 0.002
"""Deadlines are whole milliseconds."""
TIMEOUT_S = 150
IDLE_PAUSE_S = 0.4
"""The mean pause between a client's calls, outside bursts."""
REPEATS = 2
"""How many more times than once a write is let take effect, under NetChain's exception."""


def _lapse(call):
    """The expiry of what a call has put, if any: at some moment of the call, moved on by its ttl."""
    if call.method == "put" and len(call.arguments) == 2:
        value, ttl = call.arguments
        start, end = call.start + ttl - ROUNDING_S, call.end + ttl + ROUNDING_S
        lapse = call._replace(method="lapse", arguments=(value,), start=start, end=end)
        # It may expire from `start` on, and must have by `end`.
        yield from (lapse._replace(result=UNKNOWN), lapse._replace(start=end))


class Traffic:
    """One client a host, each in a thread. They call now and then, and in bursts as fast as they can."""

    def __init__(self, seed, keys=KEYS, crowded=False):
        self.history = []
        self.duplicating = False
        """Whether the network may duplicate packets."""
        self.flavors = {}
        """By instance, in the order in which clients met them."""
        self._seed = seed
        self._keys = keys
        self._crowded = crowded
        """Whether a write may find no room."""
        self._repeatable = []
        self._owed = {}
        self._changed = threading.Condition()
        self._stopping = False

    @contextmanager
    def running(self, cluster, composite, hosts):
        """At the end each client reads every key, so that a loss shows."""
        self._owed = dict.fromkeys(range(len(hosts)), 0)
        with ThreadPoolExecutor(len(hosts)) as pool:
            self._threads = [pool.submit(self._work, cluster, composite, *each) for each in enumerate(hosts)]
            try:
                yield self
            finally:
                with self._changed:
                    self._stopping = True
                    self._changed.notify_all()
            for thread in self._threads:
                thread.result()

    def burst(self, calls):
        """Has each client make so many calls without a pause."""
        with self._changed:
            self._owed = dict.fromkeys(self._owed, calls)
            self._changed.notify_all()

    def finish_burst(self):
        while any(self._owed.values()) and not any(thread.done() for thread in self._threads):
            time.sleep(0.02)

    def judge(self, moment=math.inf):
        """The violations before `moment`, and whether NetChain's exception was needed to explain any call."""
        if not violations(until(self.history, moment)):
            return [], False
        repeats = [call._replace(result=UNKNOWN) for call in self._repeatable] * REPEATS
        left = violations(until(self.history + repeats, moment))
        return left, not left

    def _work(self, cluster, composite, rank, host):
        draw, seen = random.Random(f"{self._seed}/{rank}"), {}
        with cluster.open(composite, host, timeout=TIMEOUT_S, retry_after=0.1) as client:
            for number in count():
                with self._changed:
                    pause = draw.uniform(0, 2 * IDLE_PAUSE_S)
                    self._changed.wait_for(lambda: self._owed[rank] or self._stopping, pause)
                    if self._stopping:
                        break
                    owed = self._owed
                key, length = (
                    draw.choice(self._keys),
                    min(draw.choice(LENGTHS), client.router.max_value_bytes),
                )
                value = (b"%d.%d" % (rank, number)).ljust(length, b"%c" % (number % 26 + ord("a")))
                if key == COUNTER:
                    last = int.from_bytes(seen.get(key) or b"")
                    writes = [("add", 1), ("add", draw.randint(2, 9)), ("swap", last, last + 10)]
                else:
                    writes = [("put", value), ("put", value), ("compare_and_set", seen.get(key), value)]
                    writes += [("put", value, draw.choice(TTLS_S)), ("delete",)]
                write, reads = draw.choice(writes), draw.random() < READS
                result = self._call(client, rank, key, *(("get",) if reads else write))
                if reads:
                    seen[key] = result
                owed[rank] = max(owed[rank] - 1, 0)
            for key in self._keys:
                self._call(client, rank, key, "get")

    def _call(self, client, rank, key, method, *arguments):
        before, retransmitted, start = client.binding, client.retransmitted, time.monotonic()
        try:
            result, error = getattr(client, method)(key, *arguments), None
        except hire.NoAnswerError as raised:
            result, error = UNKNOWN, raised
        except FullError:
            if not self._crowded:
                raise
            if method == "put" and client.retransmitted > retransmitted:  # it may have held, and then died
                call = Call(rank, method, key, arguments, UNKNOWN, start, time.monotonic())
                self._repeatable += [call, *_lapse(call)]
            return None
        call = Call(rank, method, key, arguments, result, start, time.monotonic())
        on_chain = "netchain" in (before.implementation, client.implementation)
        repeated = client.retransmitted > retransmitted
        if error and not (on_chain and repeated and method != "get" and call.end - start < TIMEOUT_S):
            self.history.append(call._replace(end=math.inf))
            raise error
        calls = [call, *_lapse(call)]
        self.history += calls
        if on_chain and method != "get" and (self.duplicating or (repeated and method == "put")):
            self._repeatable += calls
        self.flavors.setdefault(client.binding.instance, client.implementation)
        return result
