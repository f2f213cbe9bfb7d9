import numpy as np
import pytest
from scipy import ndimage

from dgmm.kernels.filters import blur, mean_field


@pytest.mark.parametrize("seed", range(20))
def test_blur_equals_scipy(seed):
    rng = np.random.default_rng(seed)
    values = rng.random((2, *rng.choice([1, 3, 17, 64, 70, 131], 3))).astype(np.float32)
    sigmas = tuple(rng.choice([0, 0.7, 2, 9], 3))
    expected = ndimage.gaussian_filter(values, (0, *sigmas), truncate=3, mode="reflect")
    np.testing.assert_allclose(blur(values, sigmas), expected, atol=2e-6)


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
