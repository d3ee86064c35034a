"""The arithmetic of allreduce, with threads in place of a network."""

import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

from hire.common.errors import InputError
from hire.services.aggregation.arrays import BLOCK, Collective, checked, largest_integer


def allreduce(arrays):
    """Every worker's result. No lane may carry, since a switch adds 64 of them at once."""
    barrier, given = threading.Barrier(len(arrays), timeout=30), {}

    def work(rank):
        def sum_lanes(lanes, _):
            given[rank] = np.frombuffer(lanes + bytes(-len(lanes) % 4), ">u4").astype(np.int64)
            barrier.wait()
            total = sum(given.values())
            barrier.wait()
            assert not (total >> 32).any()
            return total.astype(">u4").tobytes()[: len(lanes)]

        return Collective(sum_lanes, rank, len(arrays)).allreduce(checked(arrays[rank], len(arrays)))

    with ThreadPoolExecutor(len(arrays)) as pool:
        first, *others = pool.map(work, range(len(arrays)))
    assert all(np.array_equal(first, other, equal_nan=True) for other in others)
    return first


@pytest.mark.parametrize("workers", [1, 2, 3, 8, 33])
def test_integers_are_exact_up_to_the_limit(workers):
    limit = largest_integer(workers)
    assert allreduce([np.array([limit, -limit, 0])] * workers).tolist() == [
        limit * workers,
        -limit * workers,
        0,
    ]
    for beyond in (limit + 1, -limit - 1):
        with pytest.raises(InputError, match=f"within ±{limit:,}"):
            checked(np.array([beyond]), workers)


@pytest.mark.parametrize("workers", [1, 3, 8])
@pytest.mark.parametrize("scale", [1e-300, 1e-8, 1, 1e300])
def test_floats_keep_the_stated_bound_in_each_block(workers, scale):
    arrays = np.random.default_rng(workers).normal(size=(workers, BLOCK + 50)) * scale
    arrays[:, BLOCK:] *= 1e-6
    sums = allreduce(list(arrays))
    for block in (slice(0, BLOCK), slice(BLOCK, None)):
        exact = [sum(map(Fraction, column)) for column in arrays[:, block].T]
        worst = max(abs(Fraction(got) - true) for got, true in zip(sums[block], exact, strict=True))
        assert worst <= workers**2 * Fraction(np.abs(arrays[:, block]).max()) / 2**30


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3, 4), (BLOCK,), (2, BLOCK + 1)])
@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "int8", "uint16", "bool"])
def test_the_shape_stays_and_so_does_a_floats_type(shape, kind):
    sums = allreduce([np.ones(shape, kind).T] * 3)
    np.testing.assert_array_equal(
        sums, np.full(shape[::-1], 3, kind if "float" in kind else "i8"), strict=True
    )


def test_nan_and_infinity_pass_and_spoil_no_neighbour():
    a = np.array([np.nan, np.inf, np.inf, -np.inf, 1.5, 3e38, *[0] * BLOCK, 2], np.float32)
    b = np.array([1, 1, -np.inf, -np.inf, 0, 3e38, *[0] * BLOCK, np.nan], np.float32)
    sums = allreduce([a, b])
    np.testing.assert_array_equal(
        sums[[0, 1, 2, 3, 5, -1]], [np.nan, np.inf, np.nan, -np.inf, np.inf, np.nan]
    )
    np.testing.assert_array_equal(allreduce([a[:5], b[:5]])[4], 1.5)


@pytest.mark.parametrize("kind", [complex, str, object])
def test_other_types_are_refused(kind):
    with pytest.raises(InputError, match="only integers and floats"):
        checked(np.zeros(1, kind), 2)
