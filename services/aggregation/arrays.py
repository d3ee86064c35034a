"""Sums of arrays, made of sums of unsigned 32-bit lanes, which is all that a switch can add.

Integers are biased, so that no lane carries. Floats become integers by an exponent that the workers share for
each block, as in SwitchML.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hire.common.errors import InputError

BLOCK = 1024
"""Floats that share an exponent."""
_LANE = np.dtype(">u4")
_EXPONENT_BIAS = 1100
"""Makes every exponent of a double positive, so that 0 can stand for a block of zeros."""
_NOT_FINITE = 1 << 15
"""Beside a block's exponent: it holds a NaN or an infinity."""


def largest_integer(workers: int) -> int:
    """A switch adds in 32 bits, and a sum that wrapped around would be a wrong answer."""
    return (2**31 - 1) // workers


def out_of_range(workers: int) -> InputError:
    return InputError(f"with {workers} workers, each must be an integer within ±{largest_integer(workers):,}")


def checked(array: NDArray[Any], workers: int) -> NDArray[Any]:
    """The array, if its sums can be computed."""
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise InputError(f"only integers and floats of up to 64 bits can be summed, not {array.dtype}")
    limit = largest_integer(workers)
    if array.dtype.kind != "f" and array.size and max(int(array.max()), -int(array.min())) > limit:
        raise out_of_range(workers)
    return array


class Collective(NamedTuple):
    """One worker's side of the operations that all workers carry out together."""

    sum_lanes: Callable[[bytes, str], bytes]
    """Takes the lanes, and a description of the call that all workers must share."""
    rank: int
    workers: int

    def allreduce(self, array: NDArray[Any]) -> NDArray[Any]:
        """Floats keep their type, and integers come back as int64."""
        if array.dtype.kind != "f":
            return self._sum_integers(array, f"integers {array.shape}")
        sums = self._sum_floats(array.ravel(), f"floats {array.shape}").reshape(array.shape)
        with np.errstate(over="ignore", under="ignore"):
            return sums.astype(array.dtype)

    def allgather(self, own: bytes, lengths: list[int], call: str) -> bytes:
        """All workers' bytes, by rank. Each fills its stretch of a vector of zeros, and all add that up."""
        before, total = sum(lengths[: self.rank]), sum(lengths)
        return self.sum_lanes((bytes(before) + own).ljust(total, b"\0"), call)

    def _sum_unsigned(self, numbers: NDArray[Any], call: str) -> NDArray[np.int64]:
        sums = np.frombuffer(self.sum_lanes(numbers.astype(_LANE).tobytes(), call), _LANE)
        return sums.astype(np.int64)

    def _sum_integers(self, numbers: NDArray[Any], call: str) -> NDArray[np.int64]:
        bias = largest_integer(self.workers)
        sums = self._sum_unsigned(numbers.ravel().astype(np.int64) + bias, call) - bias * self.workers
        return sums.reshape(numbers.shape)

    def _sum_floats(self, numbers: NDArray[Any], call: str) -> NDArray[np.float64]:
        """Each sum is within n² M / 2³⁰ of the true one, where M is any worker's largest in its block."""
        blocks = np.zeros((-(-numbers.size // BLOCK), BLOCK))
        blocks.reshape(-1)[: numbers.size] = numbers
        finite = np.where(np.isfinite(blocks), blocks, 0)
        exponents, not_finite = self._share_exponents(finite, np.max(finite != blocks, axis=1), call)
        shifts = (largest_integer(self.workers).bit_length() - 1 - exponents)[:, None]
        sums = np.zeros_like(blocks)
        with np.errstate(over="ignore", under="ignore"):
            scaled = np.rint(np.ldexp(finite, shifts)).reshape(-1)[: numbers.size]
            sums.reshape(-1)[: numbers.size] = self._sum_integers(scaled, call)
            sums = np.ldexp(sums, -shifts)
        if not_finite.any():
            sums[not_finite] = self._with_infinities(sums[not_finite], blocks[not_finite], call)
        return sums.reshape(-1)[: numbers.size]

    def _share_exponents(
        self, finite: NDArray[np.float64], not_finite: NDArray[np.bool_], call: str
    ) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """For each block, an e with |x| < 2^e at every worker, and whether any has a NaN or infinity."""
        largest = np.abs(finite).max(axis=1)
        own = np.where(largest > 0, np.frexp(largest)[1] + _EXPONENT_BIAS, 0) + _NOT_FINITE * not_finite
        gathered = self.allgather(own.astype(">u2").tobytes(), [2 * len(own)] * self.workers, call)
        every = np.frombuffer(gathered, ">u2").astype(np.int32).reshape(self.workers, len(own))
        return (every % _NOT_FINITE).max(axis=0) - _EXPONENT_BIAS, every.max(axis=0) >= _NOT_FINITE

    def _with_infinities(
        self, sums: NDArray[np.float64], own: NDArray[np.float64], call: str
    ) -> NDArray[np.float64]:
        """A lane counts +inf in its upper half and -inf in its lower. A NaN is both, and both make a NaN."""
        nan = np.isnan(own)
        counts = ((own == np.inf) | nan) * 2**16 + ((own == -np.inf) | nan)
        above, below = (half > 0 for half in np.divmod(self._sum_unsigned(counts, call), 2**16))
        choices = [mask.reshape(own.shape) for mask in (above & below, above, below)]
        return np.select(choices, [np.nan, np.inf, -np.inf], sums)
