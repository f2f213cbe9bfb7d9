"""zarr's reads, run in the thread that asks for them.

zarr's own event loop hands every chunk between threads, which leaves cores and caches idle.
"""

import asyncio
from typing import Any

import numpy as np
from zarr.storage import LocalStore

# Once it has seen a buffer this large freed, glibc reuses the memory of decoded chunks, and does
# not fault in fresh pages for each.
np.empty(30 * 2**20, np.uint8)


class _Loop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, function: Any, *arguments: Any) -> Any:  # type: ignore[override]
        done = self.create_future()
        done.set_result(function(*arguments))
        return done


def read(array: Any, where: tuple[slice, ...]) -> np.ndarray:
    # Connections belong to zarr's loop, and a notebook's thread has a loop of its own.
    if not isinstance(array.store, LocalStore) or asyncio._get_running_loop():
        return array[where]
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.get_loop().run_until_complete(array.async_array.getitem(where))
