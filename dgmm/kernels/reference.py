"""The E-step by its definition, in float64 NumPy. The fused kernel is tested against this."""

import numpy as np

from dgmm.mixture.model import Mixture, Rows
from dgmm.mixture.moments import Moments


def responsibilities(values: np.ndarray, mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """For values (d, n): the support maps (k, n), and each row's log-likelihood (n,)."""
    logs = np.array(
        [
            peak - 0.5 * ((whitening @ (values - mean[:, None])) ** 2).sum(axis=0)
            for peak, whitening, mean in zip(
                mixture.log_peaks, mixture.whitening, mixture.means, strict=True
            )
        ]
    )
    largest = logs.max(axis=0)
    relative = np.exp(logs - largest)
    return relative / relative.sum(axis=0), largest + np.log(relative.sum(axis=0))


def moments(rows: Rows, mixture: Mixture) -> Moments:
    support, likelihoods = responsibilities(rows.values, mixture)
    shares = support * rows.masses
    offsets = rows.values[None] - mixture.means[:, :, None]
    return Moments(
        mixture.means,
        shares.sum(axis=1),
        np.einsum("kn,kin->ki", shares, offsets),
        np.einsum("kn,kin,kjn->kij", shares, offsets, offsets),
        float(likelihoods @ rows.masses),
    )
