"""The reads of a fit: one survey of each image, then E-steps over every pixel as EM asks."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np

from dgmm.engine.blocks import Blocks
from dgmm.engine.compute import Compute
from dgmm.engine.events import Progress
from dgmm.engine.rows import e_step_over
from dgmm.errors import InputError, no_valid_pixel
from dgmm.kernels.gaussians import TOO_LARGE, leverage
from dgmm.mixture.data import Data
from dgmm.mixture.floor import covariance_floor
from dgmm.mixture.model import Mixture, Rows
from dgmm.mixture.moments import EStep, Moments
from dgmm.pixels import histogram, partial_sums, survey
from dgmm.pixels.features import Features
from dgmm.pixels.histogram import Coding, Histogram
from dgmm.pixels.partial_sums import Summer, Sums
from dgmm.pixels.survey import Survey, Surveyor

_SAMPLE_BYTES = 48 * 2**20
_SAMPLE_ROWS = (2**17, 2**22)  # fewest and most


@dataclass(frozen=True)
class Route:
    """What the survey must collect."""

    coding: Coding | None
    sample_rows: int
    row_bytes: int

    @classmethod
    def choose(cls, features: Features, plain: bool, sample: int | None) -> Route:
        coding = None if plain or sample else Coding.of(features)
        row_bytes = len(features.names) * (features.dtype.itemsize if features.raw else 4) + 4
        rows = int(np.clip(_SAMPLE_BYTES // row_bytes, *_SAMPLE_ROWS))
        rows = 0 if coding and coding.exact else rows
        return cls(coding, 2 * sample if sample else rows, row_bytes)

    @property
    def one_read(self) -> bool:
        return not self.sample_rows


@dataclass(frozen=True, eq=False)
class Part:
    """One image of a fit."""

    name: str
    features: Features
    blocks: Blocks


@dataclass(frozen=True, eq=False)
class Gathered:
    data: Data
    sampled: Rows  # true values, where the data's rows may be rounded
    brightness: np.ndarray | None  # those rows' summed channel values, unless features are raw
    floor: np.ndarray
    marked: np.ndarray  # (d, m)
    marks: np.ndarray
    route: str


def gather(
    parts: list[Part],
    route: Route,
    strips: int,
    exact_strips: bool,
    sample: int | None,
    equal_weight: bool,
    seed: int,
    compute: Compute,
    progress: Progress,
) -> Gathered:
    """Read every image once, and give EM its view of them."""
    surveyors = [
        Surveyor(part.features, route.coding, 0, seed, strips, exact_strips) for part in parts
    ]
    sizes = np.array([part.blocks.grid.box.size for part in parts], float)

    def read(stage: str, valid: np.ndarray) -> _Pooled:
        progress.begin(stage, sizes.sum())
        spans = valid * len(parts) if equal_weight else np.full(len(parts), valid.sum())
        strides = np.ceil(spans / route.sample_rows) if route.sample_rows else 0 * spans
        return _survey(parts, surveyors, np.maximum(strides, bool(route.sample_rows)), equal_weight)

    pooled = read("surveying", sizes)
    pixels = float(pooled.valid.sum())
    if not pixels:
        raise no_valid_pixel(parts[0].name if len(parts) == 1 else "The set of images")
    enough = min(sample or _SAMPLE_ROWS[0] // 2, route.sample_rows, pixels)
    if pooled.survey.sample.shape[1] < enough:  # Few pixels are valid: draw again, now knowing so.
        pooled = read("sampling", pooled.valid)
    found, features = pooled.survey, parts[0].features
    if found.sample.dtype == np.float64 and np.abs(found.sample).max(initial=0) > 1e140:
        raise InputError(TOO_LARGE)
    rows = Rows(found.sample, pooled.row_weights)
    brightness = None if features.raw else found.brightness
    exact, name = (
        pooled.complete,
        "every pixel in memory" if pooled.complete else "corrected passes",
    )
    if sample and sample < pixels:
        chosen = np.sort(
            np.random.default_rng(seed).choice(len(rows), min(sample, len(rows)), False)
        )
        rows, exact, name = rows.take(chosen), True, "sample"
        brightness = None if brightness is None else brightness[chosen]
    sampled = rows
    if route.coding and route.coding.exact:
        values = route.coding.decode(found.codes)
        rows = sampled = Rows(features.of_values(values), found.counts.astype(np.float64))
        brightness = None if features.raw else values.sum(axis=0, dtype=np.float64)
        exact, name = True, "histogram"
    elif route.coding and not exact and _rounding_is_fine(found, route.coding):
        rows = Rows(route.coding.decode(found.codes), found.counts.astype(np.float64))
    if route.coding:
        rows = Rows(rows.values.astype(np.float64), rows.weights)

    def in_memory(rows: Rows) -> EStep:
        return e_step_over(rows, compute.pool, compute.threads, compute.check)

    # One channel is finished by Newton's method, which needs all of float64's digits.
    precise = len(features.names) == 1 and bool(route.coding)
    passes = _Passes(parts, pooled, precise, seed, progress)
    full = in_memory(rows) if name == "sample" else passes
    strip_means = _strip_means(found.strip_sums) if strips else None
    data = Data(rows, exact, pixels, full, passes.drawing, in_memory, leverage, strip_means)
    floor = covariance_floor(sampled, derived=not features.raw)
    return Gathered(data, sampled, brightness, floor, found.marked, found.marks, name)


@dataclass(frozen=True, eq=False)
class _Pooled:
    survey: Survey
    valid: np.ndarray  # pixels of each image
    weights: np.ndarray  # of each image's pixels
    row_weights: np.ndarray | None
    complete: bool  # the sample is every pixel


def _survey(
    parts: list[Part], surveyors: list[Surveyor], strides: np.ndarray, equal_weight: bool
) -> _Pooled:
    """Histograms are merged as they come, so memory does not grow with the number of images."""
    counted, rest, valid, weights = histogram.merge([]), [], [], []
    for index, (part, surveyor) in enumerate(zip(parts, surveyors, strict=True)):
        surveyor = replace(surveyor, stride=int(strides[index]), seed=surveyor.seed + index)
        found = part.blocks.reduce(
            "survey", surveyor, survey.merge, Survey, (index, surveyor.stride)
        )
        valid.append(float(found.pixels))
        weights.append(1e6 / max(valid[-1], 1) if equal_weight else 1)
        counted = histogram.merge([counted, Histogram(found.codes, found.counts * weights[-1])])
        nothing = histogram.merge([])
        rest.append(
            replace(
                found,
                codes=nothing.codes,
                counts=nothing.counts,
                strip_sums=found.strip_sums * weights[-1],
            )
        )
    row_weights = None
    if equal_weight:
        row_weights = np.repeat(strides * weights, [each.sample.shape[1] for each in rest])
    merged = replace(survey.merge(rest), codes=counted.codes, counts=counted.counts)
    return _Pooled(
        merged, np.array(valid), np.array(weights), row_weights, bool((strides == 1).all())
    )


def _rounding_is_fine(found: Survey, coding: Coding) -> bool:
    """Rounded floats stand in well for the image, unless its values sit far from 0."""
    values = coding.decode(found.codes)[0].astype(np.float64)
    mean = np.average(values, weights=found.counts)
    spread = math.sqrt(np.average((values - mean) ** 2, weights=found.counts))
    return 1e-30 < spread < 1e30 and abs(mean) < 50 * spread


def _strip_means(sums: np.ndarray) -> np.ndarray:
    """A strip with no valid pixel takes the mean of the whole image."""
    sums = np.where(sums[:, :1] > 0, sums, sums.sum(axis=0))
    return sums[:, 1:] / sums[:, :1]


@dataclass(eq=False)
class _Passes:
    """The E-step over every pixel of every image."""

    parts: list[Part]
    pooled: _Pooled
    precise: bool
    seed: int
    progress: Progress
    count: int = 0

    def __call__(self, mixture: Mixture) -> Moments:
        return self.drawing(mixture, 0)[0]

    def drawing(self, mixture: Mixture, factor: float) -> tuple[Moments, Rows]:
        self.count += 1
        pixels = sum(part.blocks.grid.box.size for part in self.parts)
        self.progress.begin(f"fitting, pass {self.count}", pixels)
        digest = hashlib.sha256(b"".join(part.tobytes() for part in mixture.as_tuple())).hexdigest()
        weights, sums = self.pooled.weights, []
        rates = factor * weights / (weights @ self.pooled.valid)
        for index, part in enumerate(self.parts):
            seed = self.seed + index + self.count * len(self.parts)
            work = Summer(part.features, mixture, self.precise, rates[index], seed)
            key = index, digest, bool(factor)
            found = part.blocks.reduce("e_step", work, partial_sums.merge, Sums, key)
            sums.append(found * weights[index])
        total = partial_sums.merge(sums)
        return total.moments, total.drawn
