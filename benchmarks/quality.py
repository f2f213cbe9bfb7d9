"""Dice of dgmm and its peers on a folder of image and mask pairs.

    python -m benchmarks.quality FOLDER

NAME.png or NAME.tif pairs with NAME_mask.png or NAME_mask.tif. A mask of 0, 127 and 255 is scored
as 127 against the rest, and any other as above 0 against 0. Methods that get no marks are given
the Dice of whichever of their two segments matches better.
"""

import argparse
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.filters import threshold_otsu
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.mixture import GaussianMixture

import dgmm
from benchmarks.inputs import DATA
from benchmarks.measure import table

MARKS = 400
CANDIDATES = {
    "objects": [
        {"features": f"grey/blur:1/background:{sigma}:{share}"}
        for sigma in (12, 24, 48)
        for share in (0.5, 0.7, 1)
    ],
    "scribbles": [{"components": count, "smooth": beta} for count in (4, 8, 12) for beta in (0, 1)],
}


def pairs(folder):
    """Each pair's name, its image as (y, x, channels), and its objects."""
    for mask_path in sorted(Path(folder).rglob("*_mask.*")):
        name = mask_path.stem.removesuffix("_mask")
        image = np.atleast_3d(imagecodecs.imread(next(mask_path.parent.glob(f"{name}.*"))))
        mask = np.atleast_3d(imagecodecs.imread(mask_path))[..., 0]
        three_level = set(np.unique(mask)) == {0, 127, 255}
        without_alpha = image[..., : {2: 1, 4: 3}.get(image.shape[2])]
        yield (
            f"{mask_path.parent.name}/{name}",
            without_alpha,
            mask == 127 if three_level else mask > 0,
        )


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def better_dice(found, truth):
    return max(dice(found, truth), dice(~found, truth))


def by_dgmm(image, **options):
    return dgmm.segment(image, axes="yxc", k=2, quiet=True, **options).labels.compute() == 2


def by_estimator(estimator, image):
    rows = image.reshape(-1, image.shape[2]).astype(float)
    sample = rows[np.random.default_rng(0).choice(len(rows), 50_000)]
    return estimator.fit(sample).predict(rows).reshape(image.shape[:2]) == 1


def draw_marks(truth, seed):
    marks = np.zeros(truth.shape, np.uint8)
    chosen = np.random.default_rng(seed).choice(truth.size, MARKS, replace=False)
    marks.flat[chosen] = truth.flat[chosen] + 1
    return marks


def by_forest(image, marks):
    """On each channel's blur, two differences of Gaussians, and log of the local spread."""
    features = []
    for plane in np.moveaxis(image, 2, 0).astype(np.float32):
        fine, middle, coarse = (gaussian_filter(plane, sigma) for sigma in (1, 4, 16))
        spread = np.sqrt(gaussian_filter((plane - fine) ** 2, 3))
        features += [fine, fine - middle, middle - coarse, np.log(spread + 0.3)]
    rows = np.reshape(features, (len(features), -1)).T
    marked = marks.ravel() > 0
    forest = RandomForestClassifier(100, random_state=0, n_jobs=-1)
    return forest.fit(rows[marked], marks.ravel()[marked]).predict(rows).reshape(marks.shape) == 2


UNMARKED = {
    "dgmm, objects preset": lambda image: by_dgmm(image, config="objects"),
    "dgmm, two plain Gaussians": by_dgmm,
    "Otsu": lambda image: (grey := image.mean(axis=2)) > threshold_otsu(grey),
    "k-means": lambda image: by_estimator(KMeans(2, random_state=0), image),
    "scikit-learn's mixture": lambda image: by_estimator(GaussianMixture(2, random_state=0), image),
}
MARKED = {
    "dgmm, scribbles preset": lambda image, marks: by_dgmm(
        image, config="scribbles", scribbles=marks
    ),
    "Random forest": by_forest,
}


def scores(folder, draws):
    """Each method's Dice on each pair."""
    found = {method: {} for method in UNMARKED | MARKED}
    for name, image, truth in pairs(folder):
        for method, segment in UNMARKED.items():
            found[method][name] = better_dice(segment(image), truth)
        for method, segment in MARKED.items():
            tries = [segment(image, draw_marks(truth, seed)) for seed in range(draws)]
            found[method][name] = np.mean([dice(each, truth) for each in tries])
    return found


def run(folder=DATA / "truth", draws=5):
    found = scores(folder, draws)
    kinds = sorted({name.split("/")[0] for name in found["Otsu"]})

    def means(row):
        return [
            np.mean([v for name, v in row.items() if name.startswith(kind)])
            for kind in ["", *kinds]
        ]

    rows = [[method, MARKS * (method in MARKED), *means(row)] for method, row in found.items()]
    return table(["Method", "Marks", "All", *kinds], rows)


def cross_validate(folder):
    """Each image is scored with the candidate that does best on the other images."""
    images = list(pairs(folder))
    for preset, candidates in CANDIDATES.items():
        found = np.zeros((len(candidates), len(images)))
        for (i, options), (j, (_, image, truth)) in product(
            enumerate(candidates), enumerate(images)
        ):
            marks = {"scribbles": draw_marks(truth, 99)} if preset == "scribbles" else {}
            found[i, j] = better_dice(by_dgmm(image, config=preset, **options, **marks), truth)
        chosen = (found.sum(axis=1, keepdims=True) - found).argmax(axis=0)
        print(preset, "candidates:", found.mean(axis=1).round(3), end=" ")
        print("held out:", found[chosen, np.arange(len(images))].mean().round(3), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--draws", type=int, default=5, help="of the marked pixels")
    parser.add_argument("--cross-validate", action="store_true", help="the presets' settings")
    arguments = parser.parse_args()
    if arguments.cross_validate:
        cross_validate(arguments.folder)
    else:
        run(arguments.folder, arguments.draws)
