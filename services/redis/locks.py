"""Locks on keys, by which a gateway's commands of several keys are atomic among its connections."""

import threading
from collections.abc import Iterator, Set
from contextlib import contextmanager


class KeyLocks:
    """Readers of a key share it, and a writer has it alone, in order of arrival.

    A holder queues for all its keys at once, so there is no deadlock. Writers of one key also take turns
    here instead of failing each other's compare-and-set in the network.
    """

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._queues: dict[bytes, dict[threading.Lock, bool]] = {}
        """By key: a lock for each holder or waiter, which is released when it is done, and if it writes."""

    @contextmanager
    def holding(self, keys: Set[bytes], writes: bool) -> Iterator[None]:
        own = threading.Lock()
        ahead: list[threading.Lock] = []
        with own:
            with self._mutex:
                for key in keys:
                    queue = self._queues.setdefault(key, {})
                    ahead += [other for other, other_writes in queue.items() if writes or other_writes]
                    queue[own] = writes
            try:
                for other in reversed(ahead):  # the last ends last, so this mostly sleeps once
                    with other:
                        pass
                yield
            finally:
                with self._mutex:
                    for key in keys:
                        del self._queues[key][own]
                        if not self._queues[key]:
                            del self._queues[key]
