"""Results of a fit's reads, kept so that a rerun need not repeat them.

A fit is a deterministic function of its reads. So a rerun simply fits again, finds here the
result of each read that it asks for, and ends where an unbroken run would have.
"""

import hashlib
import io
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from dgmm.io.locations import Location

Arrays = TypeVar("Arrays")  # a dataclass of arrays
_WORTH_KEEPING_SECONDS = 0.05


@dataclass(frozen=True)
class Journal:
    location: Location | None = None  # None keeps nothing
    fingerprint: str = ""

    def recall(self, kind: type[Arrays], key: Any, read: Callable[[], Arrays]) -> Arrays:
        if self.location is None:
            return read()
        name = hashlib.sha256(f"{self.fingerprint} {key}".encode()).hexdigest()[:32]
        place = self.location / f"{name}.npz"
        with (
            suppress(FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile),
            np.load(io.BytesIO(place.read()), allow_pickle=False) as stored,
        ):
            return kind(**stored)
        started = time.monotonic()
        result: Any = read()
        if time.monotonic() - started > _WORTH_KEEPING_SECONDS:
            buffer = io.BytesIO()
            np.savez(
                buffer, **{field.name: getattr(result, field.name) for field in fields(result)}
            )
            place.write(buffer.getvalue())
        return result
