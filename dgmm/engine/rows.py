"""E-steps over rows in this process's memory, on its threads."""

from collections.abc import Callable
from concurrent.futures import Executor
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

    def e_step(mixture: Mixture) -> Moments:
        check()
        work = len(rows) * mixture.k * (mixture.d**2 + 4 * mixture.d + 16)
        if work < 2 * _SMALLEST_SHARE:
            return gaussians.moments(rows, mixture)
        shares = min(2 ** int(np.log2(work / _SMALLEST_SHARE) / 2 + 1), _MOST_SHARES)
        size = -(-len(rows) // shares)
        parts = [rows.take(slice(start, start + size)) for start in range(0, len(rows), size)]
        results: list[Any] = [None] * len(parts)
        turns = iter(range(len(parts)))

        def take_turns() -> None:
            for turn in turns:
                results[turn] = gaussians.moments(parts[turn], mixture)

        helpers = [pool.submit(take_turns) for _ in range(min(threads, len(parts)) - 1)]
        take_turns()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return add_up(results)

    return e_step
