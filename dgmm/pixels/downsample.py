"""One step down a pyramid. Factors are 1 or 2 along (t, z, y, x); odd lengths round up."""

from typing import Any

import numpy as np

from dgmm.kernels.compiling import kernel, subroutine
from dgmm.pixels.boxes import Shape, ceil_divide


def halve_labels(labels: np.ndarray, factors: Shape) -> np.ndarray:
    """Each cell's first label. Averaging would invent labels that are not there."""
    return np.ascontiguousarray(labels[tuple(slice(None, None, factor) for factor in factors)])


@subroutine
def _eighth(summed: Any) -> Any:
    """Bytes are rounded, and stay in 16 bits so that many fit in a register."""
    if isinstance(summed, np.float32):
        return summed * np.float32(0.125)
    return np.uint16(summed + np.uint16(4)) >> np.uint16(3)


@kernel
def _halve(planes: np.ndarray, dz: int, dy: int, dx: int, out: np.ndarray) -> None:
    depth, height, width = planes.shape[1:]
    for plane in range(len(planes)):
        for z in range(out.shape[1]):
            near, far = planes[plane, z * dz], planes[plane, min(z * dz + dz, depth) - 1]
            for y in range(out.shape[2]):
                top, bottom = y * dy, min(y * dy + dy, height) - 1
                a, b, c, d, row = near[top], near[bottom], far[top], far[bottom], out[plane, z, y]
                pairs = width // 2 if dx == 2 else 0
                for x in range(np.uintp(pairs)):
                    i, j = np.uintp(2) * np.uintp(x), np.uintp(2) * np.uintp(x) + np.uintp(1)
                    left, right = a[i] + b[i] + c[i] + d[i], a[j] + b[j] + c[j] + d[j]
                    row[x] = _eighth(left + right)
                for x in range(pairs, len(row)):
                    i = np.uintp(x * dx)
                    left = a[i] + b[i] + c[i] + d[i]
                    row[x] = _eighth(left + left)


def halve_support(support: np.ndarray, factors: Shape) -> np.ndarray:
    """Each cell's mean, for (segments, t, z, y, x)."""
    out = np.empty((len(support), *ceil_divide(support.shape[1:], factors)), support.dtype)
    if out.size:
        planes = np.ascontiguousarray(support).reshape(-1, *support.shape[2:])
        _halve(planes, *factors[1:], out.reshape(-1, *out.shape[2:]))
    return out
