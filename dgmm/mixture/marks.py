"""A fit guided by marked pixels.

Each component belongs to one segment. A marked pixel may only come from its own segment's
components, and an unmarked one from any, so the marks name and steer the components while all
pixels shape them. The E-step is the sum of the two kinds, and the rest of EM is unchanged.
"""

from dataclasses import replace

import numpy as np

from dgmm.mixture import starts
from dgmm.mixture.em import Stop, Watcher, accelerated_em, plain_em
from dgmm.mixture.model import Mixture, Rows
from dgmm.mixture.moments import Constraint, EStep, Moments
from dgmm.mixture.search import SEARCH_ROWS
from dgmm.mixture.solve import Data, Method, Solution, converge

# What all marks weigh, next to all pixels. By their count alone, they would weigh nothing.
MARKS_WEIGHT = 1.0
_MARKS_PER_COMPONENT = 10
_STARTS = 4
_TRIAL = Stop(tol=1e-2, max_iter=30)


def solve_with_marks(
    data: Data,
    marked: np.ndarray,
    marks: np.ndarray,
    components: int | None,
    method: Method,
    constraint: Constraint,
    stop: Stop,
    seed: int,
    watch: Watcher,
) -> tuple[Solution, np.ndarray]:
    """For marked features (d, m) and their segments (m,): the fit, and each component's segment."""
    rng = np.random.default_rng(seed)
    numbers, counts = np.unique(marks, return_counts=True)
    grouping = np.repeat(numbers, _share_out(counts, components or len(numbers))).astype(int)
    classes = [
        starts.thin(Rows(marked[:, marks == number].astype(np.float64)), SEARCH_ROWS, rng)
        for number in numbers
    ]
    members = [np.flatnonzero(grouping == number) for number in numbers]
    class_e_steps = [data.e_step_over(rows) for rows in classes]

    def guided(e_step: EStep) -> EStep:
        def both(mixture: Mixture) -> Moments:
            total = e_step(mixture)
            factor = MARKS_WEIGHT * total.mass.sum() / len(marks)
            for own, class_e_step in zip(members, class_e_steps, strict=True):
                total += _among(class_e_step(mixture.take(own)), own, mixture) * factor
            return total

        return both

    def e_step_over(rows: Rows) -> EStep:
        return guided(data.e_step_over(rows))

    quick = e_step_over(starts.thin(data.fewer, SEARCH_ROWS, rng))
    trials = [
        accelerated_em(quick, _start(classes, members, constraint, rng), constraint, _TRIAL)
        for _ in range(_STARTS)
    ]
    start = max(trials, key=lambda fit: fit.log_likelihood).mixture
    full = guided(data.full)
    if method == "plain":
        fit = plain_em(full, start, constraint, stop, watch)
    else:
        fit = converge(
            replace(data, full=full, e_step_over=e_step_over), start, constraint, stop, watch
        )
    unmarked = data.e_step_over(data.rows)(fit.mixture).mean_log_likelihood
    return Solution(replace(fit, log_likelihood=unmarked)), grouping


def _share_out(counts: np.ndarray, components: int) -> np.ndarray:
    """Equally among the segments, but no more to one than its marks can place."""
    shares, most = np.ones(len(counts), int), np.maximum(counts // _MARKS_PER_COMPONENT, 1)
    while shares.sum() < min(components, counts.sum()):
        load = np.where(shares < counts, shares + components * (shares >= most), np.inf)
        shares[np.argmin(load)] += 1
    return shares


def _start(
    classes: list[Rows], members: list[np.ndarray], constraint: Constraint, rng: np.random.Generator
) -> Mixture:
    """k-means within each segment's marks. Few marks give no covariance, so they borrow some."""
    everything = Rows(np.hstack([rows.values for rows in classes]))
    broad = starts.from_cells(everything, np.zeros(len(everything), int), 1, constraint)
    parts = []
    for rows, own in zip(classes, members, strict=True):
        cells = starts.kmeans_cells(rows, len(own), rng, standardise=True)
        part = starts.from_cells(rows, cells, len(own), constraint)
        covariances = 0.9 * part.covariances + 0.1 * broad.covariances
        parts.append((part.weights * rows.masses.sum(), part.means, covariances))
    weights, means, covariances = map(np.concatenate, zip(*parts, strict=True))
    return Mixture(weights / weights.sum(), means, covariances)


def _among(moments: Moments, own: np.ndarray, mixture: Mixture) -> Moments:
    """The moments of some components, as moments of them all."""
    sums = [np.zeros_like(part) for part in mixture.as_tuple()]
    sums[0][own], sums[1][own], sums[2][own] = moments.mass, moments.first, moments.second
    return Moments(mixture.means, sums[0], sums[1], sums[2], moments.log_likelihood)
