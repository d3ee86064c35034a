"""The client of an aggregator: one worker. All workers must make the same calls in the same order."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from hire.common.errors import InputError
from hire.hosts.binding import Binding
from hire.hosts.client import MovedError, Site
from hire.services.aggregation.arrays import Collective, checked, largest_integer, out_of_range
from hire.services.aggregation.calls import CallCount
from hire.services.aggregation.pairs import Pairs, sum_at_reducer, sum_by_gathering, wire_key
from hire.services.aggregation.ring import Ring
from hire.services.aggregation.rounds import Result, Rounds
from hire.services.aggregation.worker import Worker


class Aggregator(Worker):
    """The client of one worker, which has the seat of its `rank`."""

    def __init__(self, binding: Binding, site: Site, **options: Any) -> None:
        super().__init__(binding, site, **options)
        self._calls = CallCount()
        self._begin()

    @overload
    def allreduce(self, vector: NDArray[Any]) -> NDArray[Any]: ...

    @overload
    def allreduce(self, vector: Iterable[float]) -> list[Any]: ...

    def allreduce(self, vector: NDArray[Any] | Iterable[float]) -> NDArray[Any] | list[Any]:
        """The sums, element by element, of all workers' vectors: an array for an array, or else a list.

        Integers are exact. For floats, docs/aggregation.md gives the error bound.
        """
        # A copy, since a move may have this call made again after the caller has reused its array.
        array = checked(
            vector.copy() if isinstance(vector, np.ndarray) else self._as_array(vector), self.workers
        )
        sums = self._call(lambda: self._collective.allreduce(array))
        return sums if isinstance(vector, np.ndarray) else list(sums.tolist())

    def reduce(self, pairs: Mapping[str, int]) -> dict[str, int]:
        """The sums, key by key, of all workers' pairs."""
        own = list(zip(map(wire_key, pairs), self._integers(pairs.values()), strict=True))
        return {key.rstrip(b"\0").decode(): total for key, total in self._call(lambda: self._by_key(own))}

    def _by_key(self, own: Pairs) -> Pairs:
        if self.implementation == "sharp":
            return sum_by_gathering(self._collective, own)
        self._rounds.sum(b"", "pairs")
        sums = sum_at_reducer(self, self._rounds.last, own)
        # Each worker fetches by itself, and none may leave while a move could still interrupt another.
        self._rounds.sum(b"", "pairs fetched")
        return sums

    def _call(self, call: Callable[[], Result]) -> Result:
        began = time.perf_counter()
        self._follow()
        while True:
            with suppress(MovedError):
                result = self._rounds.in_step(call)
                self._observe(time.perf_counter() - began)
                return result

    def _as_array(self, vector: Iterable[float]) -> NDArray[Any]:
        if not isinstance(vector, Iterable):
            raise InputError("allreduce takes an array or a sequence; put a single number in a list")
        numbers = list(vector)
        if all(isinstance(number, Integral) for number in numbers):
            return np.array(self._integers(numbers), np.int64)
        if not all(isinstance(number, Real) for number in numbers):
            raise InputError("allreduce takes a NumPy array, or a flat sequence of integers or floats")
        return np.array(numbers, np.float64)

    def _integers(self, numbers: Iterable[Any]) -> list[int]:
        given, limit = list(numbers), largest_integer(self.workers)
        if not all(isinstance(number, Integral) and -limit <= int(number) <= limit for number in given):
            raise out_of_range(self.workers)
        return list(map(int, given))

    def _moved(self) -> None:
        super()._moved()
        self._begin()

    def _begin(self) -> None:
        self._rounds = Rounds(self, self._calls)
        in_ring = self.implementation == "server" and self.binding.parameters.get("ring")
        summer = Ring(self, self._rounds) if in_ring else self._rounds
        self._collective = Collective(summer.sum, self.rank, self.workers)
