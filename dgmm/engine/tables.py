"""EM's view of a table of (n, d) rows, held in NumPy or in Dask."""

import secrets
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dgmm.engine.rows import e_step_over
from dgmm.engine.tree import add_up, fold
from dgmm.kernels import gaussians
from dgmm.mixture.model import Mixture, Rows
from dgmm.mixture.moments import Moments
from dgmm.mixture.solve import Data

_SAMPLE_VALUES = 2**23
_BRIEF_ROWS = 2**13
_SMALL_TABLE = 2**14


@dataclass(frozen=True, eq=False)
class Table:
    values: Any
    weights: Any
    pool: Executor
    threads: int

    def data(self, rng: np.random.Generator, brief: bool) -> Data:
        """`brief` if the sample is only needed to see the scale of the data."""
        n, d = self.values.shape
        stride = -(-n // (_BRIEF_ROWS if brief else max(_SAMPLE_VALUES // d, 2**17)))
        draw = partial(_draw, stride, int(rng.integers(2**31)))
        in_memory = partial(e_step_over, pool=self.pool, threads=self.threads)
        weights, total = self._checked_weights()
        if hasattr(self.values, "__dask_graph__"):
            sample = _reduce(draw, _join, self.values, weights)

            def full(mixture: Mixture) -> Moments:
                return _reduce(partial(_moments, mixture), add_up, self.values, weights)

        else:
            rows = Rows(self.values.T, weights)
            sample, full = draw(rows, 0), in_memory(rows)  # type: ignore[assignment]
        if len(sample) <= _SMALL_TABLE and not brief:
            sample = _collapsed(sample)
        return Data(sample, stride == 1, max(total, len(sample)), full, in_memory)

    def _checked_weights(self) -> tuple[Any, float]:
        """Weights with a mean of 1, which float32 can hold, and what they added up to."""
        n, weights = self.values.shape[0], self.weights
        if weights is None:
            return None, n
        if hasattr(self.values, "__dask_graph__"):
            import dask.array

            weights = dask.array.asarray(weights)
            weights = weights.rechunk(self.values.chunks[:1]) if weights.shape == (n,) else weights
        else:
            weights = (
                np.full(n, weights, float) if np.isscalar(weights) else np.asarray(weights, float)
            )
        if weights.shape != (n,):
            raise ValueError(f"sample_weight has the shape {weights.shape}, not ({n},).")
        total = float(weights.sum())
        if not 0 < total < np.inf or weights.min() < 0:
            raise ValueError("sample_weight should be finite, not negative, and not all zero.")
        return (weights * (n / total)).astype(np.result_type(self.values.dtype, np.float32)), total


def _draw(stride: int, seed: int, rows: Rows, index: int) -> Rows:
    """One row from each run of `stride`, less those of no weight."""
    if stride > 1:
        chosen = np.arange(0, len(rows), stride)
        chosen += np.random.default_rng([seed, index]).integers(stride, size=len(chosen))
        rows = rows.take(chosen[chosen < len(rows)])
    return rows if rows.weights is None else rows.take(np.flatnonzero(rows.weights))


def _join(parts: list[Rows]) -> Rows:
    return Rows(
        np.hstack([part.values for part in parts]), np.hstack([part.masses for part in parts])
    )


def _collapsed(rows: Rows) -> Rows:
    """Distinct rows in order, so that neither order nor repeats in place of weights matter."""
    distinct, where = np.unique(rows.values, axis=1, return_inverse=True)
    return Rows(distinct, np.bincount(where.ravel(), rows.masses))


def _moments(mixture: Mixture, rows: Rows, index: int) -> Moments:
    return gaussians.moments(rows, mixture)


def _reduce(
    work: Callable[[Rows, int], Any], merge: Callable[[list[Any]], Any], values: Any, weights: Any
) -> Any:
    """The merge of `work(rows, index)` over the chunks, on whichever scheduler Dask is set to."""
    from dask import delayed

    chunks = values.to_delayed().ravel()
    masses = [None] * len(chunks) if weights is None else weights.to_delayed()
    shared = delayed(work, name=f"settings-{secrets.token_hex(16)}", traverse=False)

    def leaf(span: range) -> Any:
        return delayed(_on_chunk)(shared, chunks[span[0]], masses[span[0]], span[0])

    return fold(range(len(chunks)), 1, leaf, delayed(merge)).compute()


def _on_chunk(work: Callable[[Rows, int], Any], values: Any, weights: Any, index: int) -> Any:
    return work(Rows(np.asarray(values).T, weights), index)
