"""Trying again after faults that pass: a flaky mount, a lost worker."""

import errno
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TypeVar

from dgmm.io.locations import may_pass

T = TypeVar("T")
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PAUSES = (0.1, 0.5, 2.0)


def lost_work(error: BaseException) -> bool:
    """By name, so that a run on threads need not import `distributed`."""
    return isinstance(error, CancelledError) or type(error).__name__ == "KilledWorker"


def _worth_repeating(error: Exception) -> bool:
    if isinstance(error, OSError):  # With no number, it comes from a user's own loader.
        return (may_pass(error) or error.errno is None) and error.errno not in DISK_FULL
    return lost_work(error)


def persistently(attempt: Callable[[], T]) -> T:
    for pause in _PAUSES:
        try:
            return attempt()
        except Exception as error:
            if not _worth_repeating(error):
                raise
        time.sleep(pause)
    return attempt()
