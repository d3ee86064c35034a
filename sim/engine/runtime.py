"""The interpreter's and NumPy's settings while a run plays."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def tuned_runtime() -> Iterator[None]:
    """Two defaults that are slow for a run.

    Python looks for garbage after every 700 new objects. NumPy copies an operand that it broadcasts along
    rows shorter than its buffer, which has 8,192 elements.
    """
    usual = gc.get_threshold()
    gc.set_threshold(300_000, *usual[1:])
    try:
        with np.errstate():  # restores the buffer's size
            np.setbufsize(256)
            yield
    finally:
        gc.set_threshold(*usual)
