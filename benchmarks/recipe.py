"""What users do today: scikit-learn on a sample, then predict_proba under Dask, into Zarr.

    python benchmarks/recipe.py IMAGE MODEL.json OUT.zarr THREADS

It starts from the given model, which spares it a search and lets the results be compared. It
works in float32, on cache-sized pieces, with one BLAS thread for each task: its best settings.
"""

import json
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import tifffile
import zarr
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

path, model, output, threads = sys.argv[1:]
start = json.loads(Path(model).read_text())
k = len(start["weights"])
if path.endswith(".zarr"):
    image = da.moveaxis(da.from_zarr(path).rechunk({0: -1}), 0, -1)
else:
    image = da.from_array(
        zarr.open(tifffile.imread(path, aszarr=True), mode="r"), (1024, 1024, 3), name=False
    )
d = image.shape[-1]

rng = np.random.default_rng(0)
blocks = image.to_delayed().ravel()
chosen = rng.choice(blocks, min(len(blocks), 16), replace=False)
pieces = da.compute(
    *(block.reshape(-1, d)[:: len(chosen) * 8 + 1] for block in chosen), num_workers=int(threads)
)
mixture = GaussianMixture(
    k,
    init_params="random_from_data",
    reg_covar=max(start["covariance_floor"]),
    weights_init=start["weights"],
    means_init=start["means"],
    precisions_init=np.linalg.inv(start["covariances"]),
).fit(np.concatenate(pieces).astype(np.float32))


def classify(block):
    """The support maps, then the labels."""
    rows = block.reshape(-1, d)
    out = np.empty((k + 1, len(rows)), np.uint8)
    for at in range(0, len(rows), 2**15):
        support = mixture.predict_proba(rows[at : at + 2**15].astype(np.float32))
        out[:k, at : at + 2**15] = support.T * 255 + 0.5
        out[k, at : at + 2**15] = support.argmax(axis=1) + 1
    return out.reshape(k + 1, *block.shape[:-1])


result = da.map_blocks(
    classify,
    image,
    drop_axis=image.ndim - 1,
    new_axis=0,
    chunks=((k + 1,), *image.chunks[:-1]),
    dtype="u1",
)
stored = zarr.create_array(
    output, shape=result.shape, chunks=(1, *result.chunksize[1:]), dtype="u1"
)
with threadpool_limits(1):
    da.store(result, stored, lock=False, num_workers=int(threads))
