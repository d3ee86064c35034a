"""Type aliases for arrays and JSON. Importing them does not load NumPy."""

from typing import TYPE_CHECKING, Any

Json = dict[str, Any]

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Ints = NDArray[np.int64]
    Floats = NDArray[np.float64]
    Mask = NDArray[np.bool_]
else:
    Ints = Floats = Mask = Any
