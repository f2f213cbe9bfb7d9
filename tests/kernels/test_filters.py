import numpy as np
import pytest
from scipy import ndimage

from dgmm.kernels.filters import blur, blur_radius, mean_field


@pytest.mark.parametrize("seed", range(20))
def test_blur_equals_scipy(seed):
    rng = np.random.default_rng(seed)
    values = rng.random((2, *rng.choice([1, 3, 17, 64, 70, 131], 3))).astype(np.float32)
    sigmas = tuple(rng.choice([0, 0.7, 2, 9], 3))
    expected = ndimage.gaussian_filter(values, (0, *sigmas), truncate=3, mode="reflect")
    np.testing.assert_allclose(blur(values, sigmas), expected, atol=2e-6)


@pytest.mark.parametrize("sigma", [10, 13.7, 24, 32, 100, 256])
def test_a_wide_blur_is_gaussian_within_its_stated_radius(sigma):
    radius = blur_radius(sigma)
    point = np.zeros((2, 2 * radius + 3))
    point[:, radius + 1] = 1
    exact = ndimage.gaussian_filter1d(point[0], sigma, truncate=8, mode="constant")
    for ours in blur(point, (0, sigma))[0], blur(point.T, (sigma, 0))[:, 0]:
        assert np.abs(ours - exact).sum() < 0.01
        assert ours[0] == ours[-1] == 0 < ours[1]


@pytest.mark.parametrize("planes", [1, 3])
def test_mean_field_equals_its_definition(planes):
    rng = np.random.default_rng(0)
    support = np.moveaxis(rng.dirichlet(np.ones(3), (planes, 19, 37)), -1, 0).astype(np.float32)
    support[:, :, 5:8, 5:9] = 0
    couplings = np.full((planes, 3, 3), 0.3)
    couplings[planes // 2, 1, 1] = 0
    belief = support
    for _ in range(4):
        belief = support * np.exp(ndimage.correlate(belief, couplings[None], mode="constant"))
        belief /= np.maximum(belief.sum(axis=0), 1e-30)
    np.testing.assert_allclose(mean_field(support, couplings, 4), belief, atol=1e-4)
