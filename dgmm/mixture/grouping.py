"""From components to segments."""

import numpy as np

from dgmm.mixture.model import Mixture


def group(mixture: Mixture, segments: int) -> np.ndarray:
    """Each component's segment, from 0, such that pixels lie close to their segment's centre.

    This is k-medians on the components, in the features' own units. With squared distances it
    would be Otsu's criterion, which a few very bright objects pull towards themselves.
    """
    if mixture.k <= segments:
        return np.arange(mixture.k)
    weights, spreads = np.maximum(mixture.weights, 1e-12), mixture.variances.sum(axis=1)
    points, every = mixture.means - weights @ mixture.means, np.arange(mixture.k)

    def distances(groups: np.ndarray) -> np.ndarray:
        """From each component's pixels to each segment's median, by Weiszfeld's iteration."""
        members, gaps = (groups == np.arange(segments)[:, None]) * weights, np.ones(1)
        for _ in range(4):
            pulls = members / gaps
            centres = pulls @ points / pulls.sum(axis=1, keepdims=True)
            gaps = np.sqrt(((points - centres[:, None]) ** 2).sum(axis=2) + spreads)
        return gaps

    def cost(groups: np.ndarray) -> float:
        whole = len(np.unique(groups)) == segments
        return float(weights @ distances(groups)[groups, every]) if whole else np.inf

    def improved(groups: np.ndarray) -> np.ndarray:
        """Move one component at a time to the nearest other segment."""
        while True:
            gaps = distances(groups)
            gaps[groups, every] = np.inf
            moves = [np.where(every == c, other, groups) for c, other in enumerate(gaps.argmin(0))]
            best = min(moves, key=cost)
            if cost(best) >= cost(groups) * (1 - 1e-12):
                return groups
            groups = best

    along = points @ np.linalg.eigh(points.T * weights @ points)[1][:, -1]
    starts = [_ward(points, weights, segments), along.argsort().argsort() * segments // mixture.k]
    return min(map(improved, starts), key=cost)


def _ward(points: np.ndarray, weights: np.ndarray, segments: int) -> np.ndarray:
    """Merge the pair that loses least variance, until `segments` are left."""
    groups = np.arange(len(points))
    while (count := groups.max() + 1) > segments:
        members = (groups == np.arange(count)[:, None]) * weights
        mass = members.sum(axis=1)
        means = members @ points / mass[:, None]
        i, j = np.triu_indices(count, 1)
        pair = np.argmin(
            mass[i] * mass[j] / (mass[i] + mass[j]) * ((means[i] - means[j]) ** 2).sum(axis=1)
        )
        groups = np.unique(np.where(groups == j[pair], i[pair], groups), return_inverse=True)[1]
    return groups


def in_segment_order(
    mixture: Mixture, groups: np.ndarray, brightness: np.ndarray
) -> tuple[Mixture, np.ndarray]:
    """Number the segments from 1, darkest first, and sort the components to match."""
    weights = np.maximum(mixture.weights, 1e-300)
    levels = np.bincount(groups, weights * brightness) / np.bincount(groups, weights)
    labels = np.argsort(np.argsort(levels, kind="stable"))[groups] + 1
    order = np.lexsort((brightness, labels))
    return mixture.take(order), labels[order]
