"""The fixed point of EM over all the data, from a sample and a few full passes.

After a full pass at θ₀, EM runs on the sample alone with the moments
`full(θ₀) + sample(θ) - sample(θ₀)`. If that ends where it began, θ₀ is a fixed point of full EM.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dgmm.mixture.em import LIKELIHOOD_NOISE, Fit, Stop, Watcher, accelerated_em, unwatched
from dgmm.mixture.model import Mixture
from dgmm.mixture.moments import Constraint, EStep, Moments, m_step

_MOST_CORRECTIONS = 10
_MOST_FAILURES = 3
_MOST_UNAIDED = 40  # accelerated passes, once the sample has proved of no help
MOST_PASSES = _MOST_CORRECTIONS + _MOST_UNAIDED
# How much of the sample's change to believe. Believing 1 - 1/n of it goes at most n plain steps.
_TRUST = (1.0, 0.999, 0.99, 0.9)

Solver = Callable[[EStep, Mixture, Constraint, Stop], Fit]


class _Unsound(Exception):
    """The corrected moments are not those of any data."""


def corrected_em(
    full: EStep,
    sample: EStep,
    solver: Solver,
    mixture: Mixture,
    constraint: Constraint,
    stop: Stop,
    watch: Watcher = unwatched,
    most_unaided: int = _MOST_UNAIDED,
) -> Fit:
    """A jump that does less than one plain step is sure to is dropped for that step."""
    iterations, doubt, failures, last_move = 0, 0, 0, None
    safe, promised = Fit(mixture, -np.inf, 0, False, np.inf), -np.inf
    for _ in range(_MOST_CORRECTIONS):
        if failures >= _MOST_FAILURES or iterations >= stop.max_iter:
            break
        moments = full(mixture)
        iterations += 1
        likelihood = moments.mean_log_likelihood
        if likelihood < promised - 5 * LIKELIHOOD_NOISE:
            mixture, doubt, failures, last_move = safe.mixture, doubt + 1, failures + 1, None
            continue
        watch(mixture, likelihood)
        plain = m_step(moments, mixture, constraint)
        gain = moments.expected_log_likelihood(plain) - moments.expected_log_likelihood(mixture)
        safe = Fit(plain, likelihood, iterations, False, np.inf)
        promised = likelihood + gain / moments.mass.sum()
        if iterations >= stop.max_iter:
            break
        inner = Stop(stop.tol / 2, stop.max_iter - iterations)
        solved, trust = _solve(moments, sample, solver, mixture, plain, constraint, inner, doubt)
        if solved is None:
            mixture, failures = plain, failures + 1
            continue
        iterations += solved.iterations
        move = mixture.distance(solved.mixture)
        # Moves shrink by a steady ratio, which tells what is left after this one.
        ratio = 0.5 if last_move is None or trust < 1 else min(max(move / last_move, 0.05), 0.9)
        remaining = move * ratio / (1 - ratio)
        if remaining < stop.tol:
            return replace(
                solved, iterations=iterations, remaining=max(remaining, solved.remaining)
            )
        # If moves do not shrink, the sample overshoots.
        overshot = move > 0.7 * (last_move or np.inf)
        mixture = _between(mixture, solved.mixture) if overshot else solved.mixture
        safe, doubt, last_move = replace(safe, remaining=move), max(doubt - 1, 0), max(move, 1e-300)
    if (left := min(stop.max_iter - iterations, most_unaided)) > 0:
        safe = accelerated_em(full, safe.mixture, constraint, Stop(stop.tol, left), watch)
        iterations += safe.iterations
    return replace(safe, iterations=iterations)


def _between(a: Mixture, b: Mixture) -> Mixture:
    return Mixture(*((x + y) / 2 for x, y in zip(a.as_tuple(), b.as_tuple(), strict=True)))


def _solve(
    moments: Moments,
    sample: EStep,
    solver: Solver,
    origin: Mixture,
    plain: Mixture,
    constraint: Constraint,
    stop: Stop,
    doubt: int,
) -> tuple[Fit | None, float]:
    """Converge on the corrected sample, trusting it as far as stays sound. Also says how far."""
    at_origin = sample(origin)
    for trust in _TRUST[doubt:]:
        factor = trust * moments.mass.sum() / at_origin.mass.sum()
        e_step = _corrected(sample, factor, moments + at_origin * -factor, origin, constraint)
        try:
            return solver(e_step, plain, constraint, stop), trust
        except _Unsound:
            continue
    return None, 0.0


def _corrected(
    sample: EStep, factor: float, correction: Moments, origin: Mixture, constraint: Constraint
) -> EStep:
    """An E-step whose likelihood is the one that the corrected iteration climbs."""
    baseline = correction.expected_log_likelihood(origin)

    def e_step(mixture: Mixture) -> Moments:
        moments = sample(mixture) * factor + correction
        alive = mixture.weights * moments.mass.sum() > 1
        mass = moments.mass[alive]
        if (mass <= 0).any():
            raise _Unsound
        shift = moments.first[alive] / mass[:, None]
        free = moments.second[alive] / mass[:, None, None] - shift[:, :, None] * shift[:, None, :]
        try:  # The margin forgives directions that are truly flat, and sit on the floor.
            np.linalg.cholesky(free + 0.1 * mixture.covariances[alive])
        except np.linalg.LinAlgError:
            raise _Unsound from None
        gain = correction.expected_log_likelihood(mixture) - baseline
        return replace(moments, log_likelihood=moments.log_likelihood + gain)

    return e_step
