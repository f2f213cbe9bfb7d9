"""E-steps over rows in this process's memory, on its threads."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from dgmm.engine.tree import add_up
from dgmm.kernels import gaussians
from dgmm.mixture.model import Mixture, Rows
from dgmm.mixture.moments import EStep, Moments

# In multiply-adds. Waking a thread costs about as much as the smallest share of work does.
_SMALLEST_SHARE = 2**22
_MOST_SHARES = 64


def e_step_over(
    rows: Rows, pool: Executor, threads: int, check: Callable[[], None] = lambda: None
) -> EStep:
    """The shares follow the data and not the threads, so the bits of the sum do too."""

    def in_shares(count: int, work: Callable[[Rows], np.ndarray], rows: Rows) -> np.ndarray:
        size = -(-len(rows) // count)
        results: list[Any] = [0] * count
        turns = iter(range(count))

        def take_turns() -> None:
            for turn in turns:
                results[turn] = work(rows.take(slice(turn * size, (turn + 1) * size)))

        helpers = [pool.submit(take_turns) for _ in range(min(threads, count) - 1)]
        take_turns()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return add_up(results)

    def e_step(mixture: Mixture) -> Moments:
        check()
        work = len(rows) * mixture.k * (mixture.d**2 + 4 * mixture.d + 16) / _SMALLEST_SHARE
        if work < 2:
            return gaussians.moments(rows, mixture)
        count = min(2 ** int(np.log2(work) / 2 + 1), _MOST_SHARES)
        return gaussians.moments(rows, mixture, partial(in_shares, count))

    return e_step
