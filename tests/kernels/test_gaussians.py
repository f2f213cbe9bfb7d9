import numpy as np
import pytest

from dgmm.errors import InputError
from dgmm.kernels import gaussians, reference
from dgmm.mixture.model import Mixture, Rows
from tests.helpers import posterior


def problem(seed):
    rng = np.random.default_rng(seed)
    d = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 33][seed % 12]
    k, n = int(rng.integers(1, 10)), int(rng.choice([1, 255, 256, 257, 3000, 20_000]))
    factors = rng.normal(0, 12 / np.sqrt(d), (k, d, d))
    covariances = factors @ factors.transpose(0, 2, 1) + 100 * np.eye(d)
    mixture = Mixture(rng.dirichlet(np.ones(k)), rng.uniform(90, 130, (k, d)), covariances)
    dtype = rng.choice(["uint8", "uint16", "int16", "int32", "float32", "float64"])
    values = rng.normal(110, 18, (n, d)).clip(0, 255).astype(dtype).T
    values = np.ascontiguousarray(values) if rng.random() < 0.5 else values
    return Rows(values, rng.random(n) if rng.random() < 0.5 else None), mixture


@pytest.mark.parametrize("seed", range(48))
def test_fused_moments_equal_the_definition(seed):
    rows, mixture = problem(seed)
    ours, exact = gaussians.moments(rows, mixture), reference.moments(rows, mixture)
    tolerance = 2e-5 if np.can_cast(rows.values.dtype, np.float32) else 1e-11
    for name in ("mass", "first", "second", "log_likelihood"):
        expected = getattr(exact, name)
        scale = np.abs(expected).max() + exact.mass.sum()
        np.testing.assert_allclose(getattr(ours, name), expected, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("seed", range(24))
def test_posterior_equals_scipy(seed):
    rows, mixture = problem(seed)
    model = dict(zip(("weights", "means", "covariances"), mixture.as_tuple(), strict=True))
    expected, scores = posterior(model, rows.values.T.astype(float))
    expected = expected.reshape(mixture.k, -1)
    result = gaussians.posterior(
        Rows(rows.values), mixture, np.arange(mixture.k) + 1, "float32", True
    )
    np.testing.assert_allclose(result.support, expected, atol=2e-5)
    np.testing.assert_allclose(result.scores, scores, rtol=1e-5)
    np.testing.assert_allclose(
        reference.responsibilities(rows.values, mixture)[0], expected, atol=1e-10
    )
    assert (result.labels == result.support.argmax(axis=0) + 1).all()
    assert result.hard.tolist() == np.bincount(result.labels, minlength=mixture.k + 1)[1:].tolist()


def test_rows_of_no_weight_may_hold_anything():
    values = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32)
    valid = np.arange(1000) % 3 > 0
    mixture = Mixture(np.ones(1), np.zeros((1, 2)), np.eye(2)[None])
    expected = reference.moments(Rows(values[:, valid]), mixture)
    values[0, ~valid], values[1, ~valid] = np.nan, np.inf
    np.testing.assert_allclose(
        gaussians.moments(Rows(values, valid), mixture).second, expected.second, atol=1e-3
    )
    assert not gaussians.posterior(Rows(values, valid), mixture, [1], "uint8").labels[~valid].any()


def test_values_that_overflow_float32_move_to_float64_and_then_are_refused():
    mixture = Mixture(np.ones(1), np.zeros((1, 1)), np.ones((1, 1, 1)))
    second = gaussians.moments(Rows(np.float32([[0, 3e38]])), mixture).second
    assert second.item() == pytest.approx(9e76, rel=1e-6)
    with pytest.raises(InputError, match="--nodata"):
        gaussians.moments(Rows(np.array([[0, 1e300]])), mixture)


@pytest.mark.parametrize("seed", range(24))
def test_fused_leverage_equals_the_definition(seed):
    rows, mixture = problem(seed)
    np.testing.assert_allclose(
        gaussians.leverage(rows, mixture), reference.leverage(rows, mixture), rtol=2e-3
    )
