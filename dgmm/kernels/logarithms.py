"""log(1 + x), which NumPy works out one value at a time unless the processor has AVX-512."""

import math

import numpy as np

from dgmm.kernels.compiling import kernel
from dgmm.kernels.simd import REGISTER_BYTES, fma, if_greater, lanes, load, log2, store

_LN2 = math.log(2)


@kernel
def _log1p(values: np.ndarray, unit: float, out: np.ndarray) -> None:
    step = lanes(out)
    for start in range(0, out.size, step):
        at = min(start, out.size - step)  # The last vector overlaps the one before.
        x = load(values, at)
        x = if_greater(x, 0, x, 0) / unit
        rounded = x + 1
        store(out, at, fma(log2(rounded), _LN2, (x - (rounded - 1)) / rounded))


def log1p(values: np.ndarray, unit: float = 1.0) -> np.ndarray:
    """log(1 + max(values, 0) / unit), as float32."""
    flat = np.require(values, np.float32, ["C", "W"]).ravel()
    if flat.nbytes < REGISTER_BYTES:
        flat = np.pad(flat, (0, REGISTER_BYTES))
    _log1p(flat, float(unit), out := np.empty_like(flat))
    return out[: values.size].reshape(values.shape)
