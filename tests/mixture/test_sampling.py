import numpy as np
import pytest

from dgmm.kernels import gaussians
from dgmm.mixture import sampling
from dgmm.mixture.model import Mixture, Rows
from dgmm.pixels import partial_sums

PAIR = Mixture(np.array([0.5, 0.5]), np.array([[0.0, 0], [7, 0]]), np.array([np.eye(2)] * 2))
MOVED = Mixture(PAIR.weights, PAIR.means + 0.02, PAIR.covariances)


def pair_rows(rng, n=400_000):
    return Rows(np.float32(PAIR.means[rng.integers(2, size=n)] + rng.normal(size=(n, 2))).T)


def change_of_mass(rows):
    return gaussians.moments(rows, MOVED).mass[0] - gaussians.moments(rows, PAIR).mass[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_hundredth_of_the_rows_drawn_by_leverage_changes_as_all_do(seed):
    rng = np.random.default_rng(seed)
    rows = pair_rows(rng)
    leverage = gaussians.leverage(rows, PAIR)
    in_a_pass = partial_sums.of_rows(rows, PAIR, 4000 / leverage.sum(), (seed,)).drawn
    for drawn in in_a_pass, sampling.draw_about(4000, rows, leverage, rng):
        assert len(drawn) <= 4001
        assert drawn.masses.sum() == pytest.approx(len(rows), rel=0.1)
        assert change_of_mass(drawn) == pytest.approx(change_of_mass(rows), rel=0.05)


def test_invalid_rows_are_never_drawn():
    values = pair_rows(np.random.default_rng(0), 3000).values.copy()
    values[:, ::2] = np.nan
    drawn = partial_sums.of_rows(Rows(values, np.isfinite(values[0])), PAIR, 1e9, (0,)).drawn
    np.testing.assert_array_equal(drawn.values, values[:, 1::2])
    assert (drawn.weights == 1).all()
