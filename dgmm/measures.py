"""From pixel counts to the table of segments, and to a verdict on how well the model fits."""

from typing import Any

import numpy as np

from dgmm.io.geometry import pixel_measure
from dgmm.io.image import Image
from dgmm.io.model_file import Model
from dgmm.io.ngff import segment_colour
from dgmm.pixels.classify import Tally

Json = dict[str, Any]
DRIFT_MISFIT = 1.0  # pixels lie twice as far from their Gaussians, in squared distance


def segment_table(image: Image, model: Model, tally: Tally) -> list[Json]:
    """Hard figures count labels. Soft ones add up support, so they keep what is uncertain."""
    segments = model.segments
    pixel, unit = pixel_measure(image.rulers, "z" in image.axes)
    counted = ~np.array(segments.excluded)

    def figures(index: int, hard: np.ndarray, soft: np.ndarray) -> Json:
        row: Json = {}
        for prefix, counts in (("", hard), ("soft_", soft)):
            count, total = counts[index].item(), counts[counted].sum().item()
            fraction = (count / total if total else 0.0) if counted[index] else None
            row |= {
                f"{prefix}pixels": count,
                f"{prefix}fraction": fraction,
                f"{prefix}size": count * pixel,
            }
        return row

    hard, soft = tally.counts(image.shape[0])
    table = []
    for index, name in enumerate(segments.names):
        row = {
            "label": index + 1,
            "name": name,
            **figures(index, hard.sum(axis=0), soft.sum(axis=0)),
        }
        row |= {"unit": unit, "color": segment_colour(index + 1)}
        if "t" in image.axes:
            row["timepoints"] = [
                {"t": t, **figures(index, hard[t], soft[t])} for t in range(len(hard))
            ]
        table.append(row)
    return table


def fit_score(model: Model, tally: Tally) -> Json:
    """The mean log-likelihood, and whether the image has drifted from the training data.

    An image with more tissue is less likely and no worse explained, so the score is compared
    with what the model expects for this image's own mix of components. `misfit` is the
    shortfall, as the growth in squared standard deviations for each feature.
    """
    summed, masses = tally.fit_sums()
    if not masses.sum():
        return {"log_likelihood": None, "misfit": None, "drift": False}
    likelihood, mixture = summed / masses.sum(), model.segments.mixture
    trained = model.training.get("log_likelihood")
    if trained is None:
        trained = mixture.weights @ mixture.log_peaks - mixture.d / 2
    change = masses / masses.sum() - mixture.weights
    misfit = float(trained + change @ mixture.log_peaks - likelihood) * 2 / mixture.d
    return {"log_likelihood": likelihood, "misfit": misfit, "drift": misfit > DRIFT_MISFIT}
